"""The pytest plugin of `make quick`. It skips a test when that first asks for something slow.

So no test needs a mark.
"""

import functools
import subprocess
import sys

import pytest
from hypothesis import settings

from npast.demo import model
from tests.support import processes, programs


def _skip(need, *_, **__):
    pytest.skip(f"`make test` runs it: it needs {need}", allow_module_level=True)


class _NoEngine:
    @staticmethod
    def find_spec(name, *_):
        if name == "llama_cpp":
            _skip("llama-cpp-python")


def _run(*arguments, run=subprocess.run, **options):
    """A child may find out that it needs the engine too."""
    done = run(*arguments, **options)
    if any(words in str(done.stderr) for words in ("`llama` extra", "named 'llama_cpp'")):
        _skip("llama-cpp-python")
    return done


def pytest_load_initial_conftests():
    subprocess.run = _run
    sys.meta_path.insert(0, _NoEngine)
    model.demo_model = functools.partial(_skip, "the model")
    processes.Process = functools.partial(_skip, "a server")
    for name in programs.PROGRAMS:
        setattr(programs, name, functools.partial(_skip, name))


def pytest_configure():
    settings.register_profile("quick", settings.default, max_examples=25)
    settings.load_profile("quick")


def pytest_ignore_collect(collection_path):
    return collection_path.name == "test_install.py" or None  # It builds and installs packages.
