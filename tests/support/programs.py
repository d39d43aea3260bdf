"""Get the real programs that tests run, once, into a cache outside the checkout.

`python -m tests.support.programs [NAME...]` does it ahead of the tests: the Go builds are long.
"""

import fcntl
import functools
import json
import os
import platform
import shutil
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path

import pytest
import yaml

from tests.support.processes import TOOLS, missing

# Compose pins these same versions, and a test holds it to that. The Go programs are compiled,
# since conda-forge has only Jaeger 1 and Prometheus 2, and neither of the other two.
JAEGER, JAEGER_MODULE = "2.12.0", "v1.75.0"
COLLECTOR, COLLECTOR_STABLE = "0.165.0", "1.71.0"
PROMETHEUS, PROMETHEUS_MODULE = "3.16.0", "v0.316.0"
ALERTMANAGER = "0.35.0"
LLAMA_BUILD = 9222
OLLAMA = "0.24.0"
# Each agent's package with its program for this machine, and that program's place in it.
_ARM = platform.machine() == "aarch64"
_CPU, _TRIPLE = ("arm64", "aarch64") if _ARM else ("x64", "x86_64")
CLAUDE_CODE = f"@anthropic-ai/claude-code-linux-{_CPU}@2.1.358", "claude"
OPENCODE = f"opencode-linux-{_CPU}{'-baseline' * (not _ARM)}@1.19.5", "bin/opencode"
CODEX = f"@openai/codex@0.177.3-linux-{_CPU}", f"vendor/{_TRIPLE}-unknown-linux-musl/bin/codex"

CORE = "go.opentelemetry.io/collector"
CONTRIB = "github.com/open-telemetry/opentelemetry-collector-contrib"
# The parts of the contrib image that collector/*.yml use; the whole of it would take hours.
COLLECTOR_PARTS = {
    "receivers": [f"{CORE}/receiver/otlpreceiver v{COLLECTOR}"],
    "processors": [
        f"{CORE}/processor/memorylimiterprocessor v{COLLECTOR}",
        f"{CONTRIB}/processor/tailsamplingprocessor v{COLLECTOR}",
    ],
    "exporters": [f"{CORE}/exporter/otlphttpexporter v{COLLECTOR}"],
    "extensions": [
        f"{CONTRIB}/extension/healthcheckextension v{COLLECTOR}",
        f"{CONTRIB}/extension/storage/filestorage v{COLLECTOR}",
    ],
    "providers": [
        f"{CORE}/confmap/provider/envprovider v{COLLECTOR_STABLE}",
        f"{CORE}/confmap/provider/fileprovider v{COLLECTOR_STABLE}",
    ],
}
# Unoptimised and with a lazy garbage collector in the compiler, the builds take far less time.
# Every command gets the same flags, or it would compile the standard library again.
GO_FLAGS = ["-gcflags=all=-N -l -dwarf=false", "-ldflags=-s -w"]
GO_BUILD = ["go", "build", *GO_FLAGS, "-o"]
GO_SETTINGS = {"CGO_ENABLED": "0", "GOGC": "400"}


def _run(*command, cwd):
    if not shutil.which(command[0]):
        missing(f"{command[0]} is not installed, and some tests need it")
    env = os.environ | GO_SETTINGS
    done = subprocess.run(command, cwd=cwd, env=env, capture_output=True, text=True)
    if done.returncode:
        missing(f"`{' '.join(map(str, command))}` failed:\n{done.stderr[-2000:]}")
    return done.stdout


@contextmanager
def _locked(name):
    """Parallel tests may want the same program at once. One gets it, and the others wait."""
    TOOLS.mkdir(parents=True, exist_ok=True)
    with (TOOLS / f"{name}.lock").open("w") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        yield


def _cached(name, make):
    """The file `name` in the cache. `make(folder)` returns it; only a whole one is kept."""
    program = TOOLS / name
    with _locked(name):
        if not program.exists():
            with tempfile.TemporaryDirectory(dir=TOOLS) as folder:
                make(Path(folder)).rename(program)
    return program


def _build_go(package, version, folder, *flags):
    _run("go", "mod", "init", "npast.test/program", cwd=folder)
    _run("go", "get", "-tool", f"{package}@{version}", cwd=folder)
    _run(*GO_BUILD, "program", *flags, package, cwd=folder)
    return folder / "program"


def _build_collector(folder):
    manifest = {kind: [{"gomod": m} for m in modules] for kind, modules in COLLECTOR_PARTS.items()}
    manifest["dist"] = {"name": "otelcol", "version": COLLECTOR, "output_path": str(folder)}
    (folder / "manifest.yml").write_text(yaml.safe_dump(manifest))
    builder = f"{CORE}/cmd/builder@v{COLLECTOR}"
    _run("go", "run", *GO_FLAGS, builder, "--config=manifest.yml", "--skip-compilation", cwd=folder)
    _run(*GO_BUILD, "otelcol", ".", cwd=folder)
    return folder / "otelcol"


def _build_alertmanager(folder):
    """It embeds a web page that its module lacks. Tests use only its API."""
    module = f"github.com/prometheus/alertmanager@v{ALERTMANAGER}"
    source = json.loads(_run("go", "mod", "download", "-json", module, cwd=folder))["Dir"]
    _run("cp", "-R", f"{source}/.", ".", cwd=folder)
    _run("chmod", "-R", "u+w", ".", cwd=folder)
    (folder / "ui/app/dist").mkdir()
    (folder / "ui/app/dist/index.html").touch()
    _run(*GO_BUILD, "program", "./cmd/alertmanager", cwd=folder)
    return folder / "program"


def _from_prometheus(name):
    package = f"github.com/prometheus/prometheus/cmd/{name}"
    lean = "-tags=remove_all_sd"  # The clouds' service discovery is most of its code.
    return _cached(
        f"{name}-{PROMETHEUS}", lambda folder: _build_go(package, PROMETHEUS_MODULE, folder, lean)
    )


def _from_conda(package, name):
    """An environment cannot be moved, so a link marks it as whole."""
    prefix = TOOLS / "conda" / package.replace("=", "-").rstrip("*")
    link = prefix / "ready"
    with _locked(name):
        if not link.exists():
            channel = "--override-channels", "-c", "conda-forge"
            _run("micromamba", "create", "-y", "-p", prefix, *channel, package, cwd=TOOLS)
            link.unlink(missing_ok=True)
            link.symlink_to(prefix / "bin" / name)
    return prefix / "bin" / name


def _from_npm(package, program):
    """Only the package is fetched. None of its scripts is run."""

    def unpack(folder):
        archive = _run("npm", "pack", "--silent", package, cwd=folder).split()[-1]
        _run("tar", "-xzf", archive, cwd=folder)
        return folder / "package"

    return _cached(package.replace("/", "-").lstrip("@"), unpack) / program


def claude_code():
    return _from_npm(*CLAUDE_CODE)


def opencode():
    return _from_npm(*OPENCODE)


def codex():
    return _from_npm(*CODEX)


def llama_server():
    """`NPAST_TEST_LLAMA_SERVER` names another build."""
    if named := os.environ.get("NPAST_TEST_LLAMA_SERVER"):
        return Path(named)
    return _from_conda(f"llama.cpp={LLAMA_BUILD}=cpu*", "llama-server")


def ollama():
    """`NPAST_TEST_OLLAMA` names another build."""
    if named := os.environ.get("NPAST_TEST_OLLAMA"):
        return Path(named)
    return _from_conda(f"ollama={OLLAMA}=cpu*", "ollama")


def chromium():
    found = filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome")))
    return next(found, None) or missing("chromium is not installed, and some tests need it")


def firefox():
    found = filter(None, map(shutil.which, ("firefox-esr", "firefox")))
    return next(found, None) or missing("firefox-esr is not installed, and some tests need it")


def jaeger():
    package = "github.com/jaegertracing/jaeger/cmd/jaeger"
    return _cached(f"jaeger-{JAEGER}", functools.partial(_build_go, package, JAEGER_MODULE))


def collector():
    return _cached(f"otelcol-{COLLECTOR}", _build_collector)


def prometheus():
    return _from_prometheus("prometheus")


def promtool():
    return _from_prometheus("promtool")


def alertmanager():
    return _cached(f"alertmanager-{ALERTMANAGER}", _build_alertmanager)


def compose():
    return _from_conda("docker-compose", "docker-compose")


PROGRAMS = {
    get.__name__: get
    for get in (
        llama_server,
        ollama,
        chromium,
        firefox,
        compose,
        claude_code,
        opencode,
        codex,
        prometheus,
        promtool,
        alertmanager,
        jaeger,
        collector,
    )
}

if __name__ == "__main__":
    for wanted in sys.argv[1:] or PROGRAMS:
        try:
            print(f"{wanted}: {PROGRAMS[wanted]()}", flush=True)
        except pytest.skip.Exception as reason:
            print(f"{wanted}: its tests will be skipped: {reason}", flush=True)
