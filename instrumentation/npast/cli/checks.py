"""Check each part of an installation, and say how to mend it."""

import os
import re
import shutil
import subprocess
import sys
from collections.abc import Iterator
from importlib.util import find_spec
from pathlib import Path
from typing import Literal, NamedTuple

from npast.analysis.findings.remedies import NO_DEVICE
from npast.errors import UserError
from npast.native import gpu
from npast.native.placement import Placement
from npast.sinks.otel import transport
from npast.sources.http.ollama.server import why_untapped
from npast.sources.tap.ring import NoTap, open_rings, tap_environment
from npast.store import Store

_SECONDS = 60
_ASK = "from npast.native.placement import ask; print(*ask(library))"
_PYTHON_ENGINE = (
    "import llama_cpp as l; l.llama_backend_init(); library = l.llama_cpp._lib; "
    f"print('\\n' + l.__version__, end=' '); {_ASK}"
)
_LIBRARY = f"import ctypes, sys; library = ctypes.CDLL(sys.argv[1]); {_ASK}"
_DEVICE = re.compile(r"^\s+(?!BLAS|CPU|RPC)\w+: (.+?) \(\d+ MiB", re.MULTILINE)


class Check(NamedTuple):
    part: str
    # "absent" is a part that is not in use, which is no fault.
    state: Literal["ok", "absent", "failed"]
    detail: str
    remedy: str = ""


def checks(db: Path, llama_server: str) -> Iterator[Check]:
    offloads: dict[str, Placement] = {}
    engines = [_python_engine(offloads), *_llama_server(llama_server, offloads), *_ollama()]
    yield from engines
    if all(check.state == "absent" for check in engines):
        remedy = "Install one of the two above, or Ollama."
        yield Check("engine", "failed", "there is none to trace", remedy)
    yield from _gpu(offloads)
    yield _store(db)
    yield _otlp()


def _run(*command: str, env: dict[str, str] | None = None) -> tuple[bool, str]:
    """Run a program in a process of its own, since a broken engine can crash."""
    try:
        done = subprocess.run(
            command,
            env=os.environ | (env or {}),
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            timeout=_SECONDS,
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        return False, str(error)
    output = done.stdout.decode(errors="replace").strip()
    return done.returncode == 0, output or f"exit code {done.returncode}"


def _python_engine(offloads: dict[str, Placement]) -> Check:
    name = "llama-cpp-python"
    if find_spec("llama_cpp") is None:
        remedy = "For `serve` and `demo`: pip install '.[llama]'"
        return Check(name, "absent", "not installed", remedy)
    worked, output = _run(sys.executable, "-c", _PYTHON_ENGINE)
    last = output.splitlines()[-1]
    if not worked:
        return Check(name, "failed", last, f"pip install --force-reinstall --no-cache-dir {name}")
    version, *numbers = last.split()
    offloads[name] = Placement(*map(int, numbers))
    return Check(name, "ok", f"version {version}")


def _llama_server(name: str, offloads: dict[str, Placement]) -> Iterator[Check]:
    if (program := shutil.which(name)) is None:
        remedy = "For `run`: put it on the PATH, or name it with --llama-server."
        yield Check(
            "llama-server", "absent" if name == "llama-server" else "failed", f"no {name}", remedy
        )
        return
    try:
        ring, reason = open_rings(1)[0], None
    except NoTap as error:
        ring, reason = None, error
    worked, output = _run(program, "--version", env=tap_environment([ring], 0) if ring else None)
    if not worked:
        yield Check("llama-server", "failed", output.splitlines()[-1], "Reinstall llama.cpp.")
        return
    version = re.search(r"^version: .*", output, re.MULTILINE)
    yield Check("llama-server", "ok", f"{program}, {version[0] if version else 'version unknown'}")
    offloads["llama-server"] = _server_devices(program)
    if ring and ring.owner:
        remedy = (
            "Under a swapper it reaches only servers that inherit npast's environment, outside a "
            "container, and get the request's headers."
        )
        yield Check("tap", "ok", "it loads into this llama-server", remedy)
    elif ring:
        remedy = (
            "Build llama.cpp with -DBUILD_SHARED_LIBS=ON. Until then, `run` captures over HTTP."
        )
        yield Check("tap", "failed", "this llama-server is static, or too old", remedy)
    elif sys.platform == "linux":
        yield Check("tap", "failed", str(reason), "Install a C compiler, then npast again.")
    else:
        yield Check("tap", "absent", str(reason), "`run` captures over HTTP here.")


def _ollama() -> Iterator[Check]:
    if (program := shutil.which("ollama")) is None:
        return
    # It would also ask the user's server for its version, and nothing listens on port 0.
    worked, output = _run(program, "--version", env={"OLLAMA_HOST": "127.0.0.1:0"})
    if not (worked and (found := re.search(r"version is (\S+)", output))):
        yield Check("Ollama", "failed", output.splitlines()[-1], "Reinstall Ollama.")
    elif reason := why_untapped(found[1]):
        remedy = "It is captured over HTTP. From 0.30 on, `run -- ollama serve` can use the tap."
        yield Check("Ollama", "ok", reason, remedy)
    else:
        yield Check("Ollama", "ok", f"{program}, version {found[1]}")


def _server_devices(program: str) -> Placement:
    listed, output = _run(program, "--list-devices")
    found = len(_DEVICE.findall(output)) if listed else -1
    folder = Path(program).resolve().parent
    libraries = [*folder.glob("libllama.so*"), *folder.parent.glob("lib*/libllama.so*")]
    if found == 0 and libraries:
        worked, output = _run(sys.executable, "-c", _LIBRARY, str(libraries[0]))
        if worked:
            return Placement(*map(int, output.splitlines()[-1].split()))._replace(gpu_devices=0)
    return Placement(gpu_devices=found)


def _gpu(offloads: dict[str, Placement]) -> Iterator[Check]:
    cards = ", ".join(gpu.names())
    remedies = {
        "llama-cpp-python": 'CMAKE_ARGS="-DGGML_CUDA=on" pip install --force-reinstall '
        "--no-cache-dir llama-cpp-python",
        "llama-server": "Use a CUDA or Vulkan build of llama.cpp.",
    }
    if not cards and all(engine.gpu_devices <= 0 for engine in offloads.values()):
        yield Check("GPU offload", "absent", "no GPU found", "If there is one, check its driver.")
        return
    cards = cards or "the GPU"
    for name, engine in offloads.items():
        if engine.gpu_devices > 0:
            yield Check("GPU offload", "ok", f"{name} can use {cards}")
        elif engine.gpu_devices < 0:
            yield Check("GPU offload", "absent", f"{name} does not say whether it can use {cards}")
        elif engine.gpu_build == 0:
            detail = f"{name} was built without a back end for {cards}"
            yield Check("GPU offload", "failed", detail, remedies[name])
        elif engine.gpu_build > 0:
            detail = f"{name} has a GPU back end, but does not find {cards}"
            yield Check("GPU offload", "failed", detail, NO_DEVICE)
        else:
            remedy = f"{remedies[name]} If this is one: {NO_DEVICE}"
            yield Check("GPU offload", "failed", f"{name} does not find {cards}", remedy)


def _store(db: Path) -> Check:
    store = Store(db)
    try:
        store.verify()
        count = store.count()
    except UserError as error:
        return Check("store", "failed", str(error))
    folder = next(folder for folder in store.path.parents if folder.exists())
    paths = [folder, store.path] if store.path.exists() else [folder]
    if not folder.is_dir() or not all(os.access(path, os.W_OK) for path in paths):
        remedy = "Name another with --db or NPAST_DB."
        return Check("store", "failed", f"cannot write {store.path}", remedy)
    if shutil.disk_usage(folder).free < 10_000_000:
        return Check("store", "failed", f"the disk of {store.path} is full", "Free some space.")
    return Check("store", "ok", f"{store.path}, {count:,} stored")


def _otlp() -> Check:
    part = "OTLP endpoint"
    if not transport.is_configured():
        remedy = "To send spans, set OTEL_EXPORTER_OTLP_ENDPOINT."
        return Check(part, "absent", "none is set", remedy)
    try:
        sender = transport.open_transport()
    except UserError as error:
        return Check(part, "failed", str(error))
    try:
        sender.send(b"\x0a\x00")  # An empty list of spans, which leaves nothing behind.
        return Check(part, "ok", "it accepts spans")
    except transport.Undelivered as error:
        fault = f"it {error}"
    finally:
        sender.close()
    remedy = (
        "Start it, and check OTEL_EXPORTER_OTLP_ENDPOINT and _HEADERS. Port 4318 is for HTTP; "
        "4317 needs OTEL_EXPORTER_OTLP_PROTOCOL=grpc."
    )
    return Check(part, "failed", fault, remedy)
