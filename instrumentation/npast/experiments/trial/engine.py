"""Start one side of a trial under `npast run`, on a private port and with a store of its own."""

import asyncio
import os
import socket
import subprocess
import sys
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

import aiohttp
import psutil
from yarl import URL

from npast.errors import UserError
from npast.experiments.target import Target, connect
from npast.protocol.commands import HIDDEN, engine_variables, with_flags
from npast.record import Run
from npast.store import Store

# These say where the live server listens and writes, and whom it lets in.
_OF_THE_LIVE_SERVER = (
    *("--host", "--port", "--api-key", "--api-key-file", "--api-prefix", "--no-slots"),
    *("--ssl-key-file", "--ssl-cert-file", "--log-file", "--hf-token", "-hft"),
)
_VARIABLES_LEFT_OUT = (
    *("OTEL_", "NPAST_", "LLAMA_API_KEY", "LLAMA_ARG_API_", "LLAMA_ARG_SSL_"),
    *("LLAMA_ARG_HOST", "LLAMA_ARG_PORT", "LLAMA_LOG_FILE"),
)
_POLL_SECONDS, _STOP_SECONDS = 0.1, 30
_LAST_CHARACTERS = 1500


class DidNotRun(UserError):
    """`run` says why, if the engine was started at all."""

    def __init__(self, message: str, run: Run | None) -> None:
        super().__init__(message)
        self.run = run


@dataclass(frozen=True)
class Side:
    name: str
    words: list[str]
    variables: dict[str, str] = field(default_factory=dict)
    folder: str | None = None

    @property
    def command(self) -> list[str]:
        return with_flags(self.words, drop=_OF_THE_LIVE_SERVER)

    @property
    def environment(self) -> dict[str, str]:
        """A stored run had its own variables for the engine, and not those of this shell."""
        replaced = engine_variables(os.environ) if self.folder else {}
        own = {name: value for name, value in os.environ.items() if name not in replaced}
        given = (own | self.variables).items()
        kept = {n: v for n, v in given if not n.startswith(_VARIABLES_LEFT_OUT) and v != HIDDEN}
        return kept | {"LLAMA_SERVER_SLOTS_DEBUG": "1"}  # `/slots` then has the tools' grammar.


@dataclass
class Started:
    target: Target
    process: psutil.Process

    def peak_bytes(self) -> int | None:
        """The most of the machine's memory that the engine has held."""
        peaks = []
        for child in self.process.children(recursive=True):
            with suppress(psutil.Error, OSError):
                if not any("npast." in word for word in child.cmdline()):
                    status = Path(f"/proc/{child.pid}/status").read_text()
                    peaks += status.partition("VmHWM:")[2].split()[:1]
        return max((1024 * int(peak) for peak in peaks), default=None)


@asynccontextmanager
async def started(side: Side, db: Path) -> AsyncIterator[Started]:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        url = URL.build(scheme="http", host="127.0.0.1", port=probe.getsockname()[1])
    settings = "--host", "127.0.0.1", "--port", str(url.port), "--db", str(db), "--console", "off"
    log = db.with_suffix(".log")
    with log.open("wb") as output:
        process = subprocess.Popen(  # noqa: ASYNC220
            [sys.executable, "-P", "-m", "npast", "run", *settings, "--", *side.command],
            env=side.environment,
            cwd=side.folder,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            start_new_session=True,  # Ctrl-C reaches it once, from here.
        )
    failure = None
    try:
        await _ready(url, process)
        async with connect(url) as target:
            yield Started(target, psutil.Process(process.pid))
    except UserError as error:
        failure = error
        with suppress(subprocess.TimeoutExpired):  # An engine that dies takes a moment to say why.
            process.wait(1)
    finally:
        has_ended = process.poll() is not None
        process.terminate()
        try:
            process.wait(_STOP_SECONDS)
        finally:
            process.kill()
    if failure:
        raise _explained(side, db, None if has_ended else failure)


def _explained(side: Side, db: Path, failure: UserError | None) -> DidNotRun:
    """Without `failure`, npast ended by itself, and its last words say why."""
    run = next(iter(Store(db).runs(1)), None) if db.exists() else None
    if run and run.outcome == "failed":
        return DidNotRun(f"the {side.name} failed, so nothing was compared", run)
    output = db.with_suffix(".log").read_text(errors="replace")
    return DidNotRun(f"the {side.name} did not run: {failure or output[-_LAST_CHARACTERS:]}", None)


async def _ready(url: URL, process: "subprocess.Popen[bytes]") -> None:
    async with aiohttp.ClientSession() as session:
        while process.poll() is None:
            with suppress(aiohttp.ClientError):
                async with session.get(url / "health") as response:
                    if response.status == 200:
                        return
                    if response.status == 404:
                        raise UserError("it is not a llama-server")
            await asyncio.sleep(_POLL_SECONDS)
    raise UserError("it ended before it was ready")
