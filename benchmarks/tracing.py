"""npast as every benchmark has it: top 5, with OTLP, metrics and the store all on."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from unittest.mock import patch

from benchmarks.processor import seconds_when_idle, with_recorder
from npast.pipeline import health
from npast.pipeline.options import Options
from npast.pipeline.recorder import Recorder
from npast.processes.remote import remote_recorder
from npast.processes.supervisor import Supervisor
from tests.support.fake_upstream import fake_upstream
from tests.support.servers import Server, npast_server


@contextmanager
def scratch() -> Iterator[Path]:
    with tempfile.TemporaryDirectory() as folder:
        yield Path(folder)


@contextmanager
def endpoint() -> Iterator[None]:
    """An OTLP receiver in another process, for this one and its children."""
    with fake_upstream() as fake, patch.dict(os.environ, OTEL_EXPORTER_OTLP_ENDPOINT=fake.url):
        yield


@contextmanager
def full_recorder() -> Iterator[Recorder]:
    """As `instrument` makes it, with a recorder process. It needs an `endpoint`."""
    with scratch() as folder:
        options = Options(store=folder / "npast.db")
        with closing(remote_recorder(Supervisor(options), options)) as recorder:
            yield recorder
    assert_no_losses()


def assert_no_losses() -> None:
    lost = {key: count for key, count in health.dropped().items() if key[0] != "span_budget"}
    assert not lost, f"a figure must not be bought with losses: {lost}"


def drain(recorder: Recorder) -> None:
    """Wait until the recorder process has stored and exported all that it was sent."""
    recorder.pipeline.flush()
    seconds_when_idle(*with_recorder(os.getpid())[1:])


@contextmanager
def full_server(command: str, *arguments: object, **settings: object) -> Iterator[Server]:
    """It needs an `endpoint`."""
    with (
        scratch() as folder,
        npast_server(command, *arguments, db=folder / "npast.db", **settings) as server,
    ):
        yield server
        if command == "run":  # Without the tap, it would be the proxy that was measured.
            assert server.newest(outcome="ok").capture == "engine"
        for stage in ("recorder", "pipeline", "otlp", "store", "tap"):
            assert not server.metric("npast_telemetry_dropped_total", stage=stage), stage
