"""npast as users get it: installed outside the checkout, from a wheel or a git URL."""

import os
import re
import shutil
import subprocess
import sys
import sysconfig
import venv
from importlib.metadata import distribution
from pathlib import Path

import pytest

from npast.demo.model import demo_model
from tests.support import llama_server
from tests.support.otlp import grpc_receiver
from tests.support.processes import eventually, free_port, npast, running
from tests.support.servers import call

ROOT = Path(__file__).parents[1]
PIP = [sys.executable, "-m", "pip", "--quiet"]
UV = [sys.executable, "-m", "uv", "--quiet", "--native-tls", "pip"]
GENERATE = """
from llama_cpp import Llama
llama = Llama(sys.argv[1], n_threads=1, n_threads_batch=1, verbose=False)
llama("1, 2, 3,", max_tokens=260, temperature=0, logit_bias={llama.token_eos(): -1000})
"""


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


def resolve(repository, folder, *arguments):
    """A new environment, with dependencies of its own. It borrows only the built engine."""
    venv.create(folder)
    python = folder / "bin/python"
    install = *UV, "install", "--python", python
    run(*install, "--requirements", repository / "pyproject.toml", *arguments)
    run(*install, "--no-deps", repository)
    run(*install, "diskcache", "jinja2")  # The engine's.
    [packages] = folder.glob("lib/*/site-packages")
    (packages / "llama_cpp").symlink_to(distribution("llama-cpp-python").locate_file("llama_cpp"))
    return python


@pytest.fixture(autouse=True)
def _not_the_checkout(request, monkeypatch):
    if "repository" in request.fixturenames:
        monkeypatch.delenv("PYTHONPATH", raising=False)


def test_the_lowest_versions_trace_a_generation(repository, tmp_path, model_path, db, otlp):
    python = resolve(repository, tmp_path / "env", "--resolution", "lowest-direct")
    assert "opentelemetry-sdk==1.36.0" in run(*UV[:3], "pip", "freeze", "--python", python).stdout
    run(python, "-c", f"import sys, npast; npast.instrument(){GENERATE}", model_path)
    assert [len(span.events("token")) for span in otlp.spans] == [260]

    port = free_port()
    url = f"http://127.0.0.1:{port}"
    command = python, "-m", "npast", "run", "--port", port, "--db", db, "--"
    with (
        grpc_receiver() as receiver,
        running([*command, *llama_server.command(model_path)], f"{url}/health", receiver.env),
    ):
        answer = call(f"{url}/completion", {"prompt": "1, 2,", "n_predict": 5, "ignore_eos": True})
        [span] = eventually(lambda: receiver.spans)
        assert "".join(e["token.text"] for e in span.events("token")) == answer.json["content"]
        assert "npast_predicted_tokens_total" in call(f"{url}/metrics").text
        assert call(f"{url}/npast/").status == 200
    page = run(python, "-m", "npast", "show", span.trace_id, "--db", db).stdout
    shown = re.search(r"^Answer\n(.*)^Result  ok \(max tokens\) · 5 tokens", page, re.M | re.S)
    assert shown, page
    assert shown[1].replace("⟦length_cutoff⟧", "").split() == answer.json["content"].split() != []


def test_beside_logfire_a_generation_is_one_whole_span(repository, tmp_path, model_path, otlp):
    python = resolve(repository, tmp_path / "env", "logfire~=6.2.0")
    # It then sends only to the OTLP endpoint. Its handler that ends open spans runs before npast's.
    program = (
        "import sys, logfire, npast\n"
        "npast.instrument()\n"
        f"logfire.configure(send_to_logfire=False, console=False, metrics=False){GENERATE}"
    )
    env = {name: value for name, value in os.environ.items() if not name.startswith("LOGFIRE_")}
    assert run(python, "-c", program, model_path, cwd=tmp_path, env=env).stderr == ""
    [span] = otlp.spans
    assert span.attributes["logfire.span_type"] == "span"
    assert [event["token.index"] for event in span.events("token")] == list(range(260))

    # Killed at once, so that only the flush can have sent it.
    flushing = f"{program}logfire.force_flush(60_000); import os; os.kill(os.getpid(), 9)"
    subprocess.run([python, "-c", flushing, model_path], cwd=tmp_path, env=env)
    assert [len(span.events("token")) for span in otlp.spans] == [260, 260]


@pytest.mark.parametrize("package", ["google-adk~=2.17.0", "arize-phoenix[container]~=20.26.0"])
def test_it_resolves_beside_packages_that_pin_opentelemetry(package):
    resolved = run(*UV, "compile", ROOT / "pyproject.toml", "-", input=package).stdout
    assert "opentelemetry-exporter-otlp-proto-grpc==" in resolved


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
    assert "! cache_miss" in output
    assert "\x1b" not in output
    assert len(npast("export", "--db", db).stdout.splitlines()) == 10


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
