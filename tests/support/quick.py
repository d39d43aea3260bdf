"""The pytest plugin of `make quick`. It skips a test when that first asks for something slow.

So no test needs a mark, and the same ones run whether or not the slow things are installed.
"""

import functools
import sys

import pytest

from npast.demo import model
from tests.support import processes, programs


def _skip(need, *_, **__):
    pytest.skip(f"`make test` runs it: it needs {need}", allow_module_level=True)


class _NoEngine:
    @staticmethod
    def find_spec(name, *_):
        if name == "llama_cpp":
            _skip("llama-cpp-python")


def pytest_load_initial_conftests():
    sys.meta_path.insert(0, _NoEngine)
    model.demo_model = functools.partial(_skip, "the model")
    processes.Process = functools.partial(_skip, "a server")
    for name in programs.PROGRAMS:
        setattr(programs, name, functools.partial(_skip, name))


def pytest_ignore_collect(collection_path):
    return collection_path.name == "test_install.py" or None  # It builds and installs packages.
