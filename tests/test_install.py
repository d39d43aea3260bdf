"""npast as users get it: installed outside the checkout, from a wheel or a git URL."""

import os
import shutil
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import pytest

from npast.demo.model import demo_model
from tests.support.processes import npast

ROOT = Path(__file__).parents[1]
PIP = [sys.executable, "-m", "pip", "--quiet"]


def run(*command, **settings):
    done = subprocess.run(command, capture_output=True, text=True, **settings)
    assert done.returncode == 0, done.stdout + done.stderr
    return done


@pytest.fixture
def repository(tmp_path):
    """A repository of the files as they are now, without what git ignores."""
    copy = tmp_path / "repository"
    for name in run("git", "ls-files", "-co", "--exclude-standard", cwd=ROOT).stdout.splitlines():
        if (ROOT / name).is_file():
            (copy / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, copy / name)
    run("git", "init", "-q", cwd=copy)
    run("git", "add", ".", cwd=copy)
    run("git", "-c", "user.name=t", "-c", "user.email=t@example.com", "commit", "-qm.", cwd=copy)
    return copy


def install(source, folder, env=None):
    """A new environment. It borrows the dependencies, to spare a second build of the engine."""
    venv.create(folder)
    [packages] = folder.glob("lib/*/site-packages")
    run(*PIP, "--python", folder / "bin/python", "install", "--no-deps", source, env=env)
    (packages / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    where = run(folder / "bin/python", "-c", "import npast; print(npast.__file__)", cwd=folder)
    assert Path(where.stdout).is_relative_to(packages)
    return folder / "bin/npast", packages / "npast"


@pytest.mark.parametrize("source", ["wheel", "git", "git without a compiler"])
def test_the_demo_runs_from_an_install(repository, tmp_path, model_path, db, source):
    target = f"git+{repository.as_uri()}"
    if source == "wheel":
        run(sys.executable, "-m", "build", "--outdir", tmp_path, repository)  # By way of an sdist.
        [target] = tmp_path.glob("*.whl")
    compiled = "without" not in source
    env = os.environ | ({} if compiled else {"CC": "no-such-compiler"})
    command, package = install(target, tmp_path / "env", env)
    assert bool(list(package.glob("native/_row*.so"))) == compiled
    assert (package / "web/viewer/static/index.html").exists()

    output = run(command, "demo", "--once", "--threads", "1", "--db", db, cwd=tmp_path).stdout
    assert "7042 ▸ ' Paris'" in output
    assert "! repetition_loop" in output
    assert "\x1b" not in output
    assert len(npast("export", "--db", db).stdout.splitlines()) == 3


def test_the_first_demo_shows_the_download_and_the_conversion(tmp_path):
    done = npast("demo", "--once", "--threads", 1, "--no-store", env={"NPAST_CACHE": str(tmp_path)})
    assert "Downloading HuggingFaceTB" in done.stderr
    assert "Converting to GGUF" in done.stderr
    assert (tmp_path / demo_model().name).read_bytes() == demo_model().read_bytes()


def test_without_the_engine_other_commands_work_and_serve_names_the_extra(db):
    def without_engine(*arguments):
        program = "import sys; sys.modules['llama_cpp'] = None; import npast.cli; npast.cli.main()"
        return subprocess.run([sys.executable, "-c", program, *arguments], capture_output=True)

    assert without_engine("--help").returncode == 0  # This loads every command.
    assert b"npast's `llama` extra" in without_engine("serve", "demo").stderr
