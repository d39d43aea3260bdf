from types import SimpleNamespace

import pytest
from click.testing import CliRunner

from npast.cli import main
from npast.store import Store
from tests.support import llama_server as real
from tests.support.servers import npast_server


@pytest.fixture(scope="package")
def tapped(model_path, tmp_path_factory):
    db = tmp_path_factory.mktemp("experiments") / "npast.db"
    with npast_server("run", "--", *real.command(model_path, "-np", 1), db=db) as server:
        yield server


@pytest.fixture(scope="package")
def served(model_path, tmp_path_factory):
    db = tmp_path_factory.mktemp("served") / "npast.db"
    with npast_server("serve", model_path, "--threads", 1, "--n-ctx", 512, db=db) as server:
        yield server


@pytest.fixture(scope="package")
def bare(model_path):
    with real.llama_server(model_path, "-np", 1) as server:
        yield server


def generate(server, body):
    return server.record(server.call("/completion", body))


def npast(*words, db, fails=False):
    """Its output on one line, and the newest record afterwards."""
    result = CliRunner().invoke(main, [*map(str, words), "--db", str(db)], catch_exceptions=False)
    assert bool(result.exit_code) == fails, result.output
    text = " ".join(result.output.split())
    return SimpleNamespace(text=text, stdout=result.stdout, made=Store(db).get("last"))
