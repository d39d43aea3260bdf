"""npast as every benchmark has it: top 5, with OTLP, metrics and the store all on."""

import functools
import gc
import os
import tempfile
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from unittest.mock import patch

from prometheus_client import CollectorRegistry

from npast.assembly import build_recorder
from npast.pipeline import health
from npast.pipeline.options import Options
from npast.pipeline.recorder import Recorder
from npast.pipeline.worker import Worker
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
    """It needs an `endpoint`."""
    with scratch() as folder:
        options = Options(store=folder / "npast.db")
        with closing(build_recorder(options, CollectorRegistry())) as recorder:
            yield recorder
    assert not (lost := _losses()), f"a figure must not be bought with losses: {lost}"


def _losses() -> dict[tuple[str, str], int]:
    return {key: count for key, count in health.dropped().items() if key[0] != "span_budget"}


@functools.lru_cache(maxsize=1)
def _workers(_recorder: Recorder) -> list[Worker]:
    """Every queue in this process, however the sinks arrange theirs."""
    return [found for found in gc.get_objects() if type(found) is Worker]


def exporting(recorder: Recorder) -> bool:
    return any(worker.pending for worker in _workers(recorder))


def drain(recorder: Recorder) -> None:
    """Unlike `flush`, this also waits for the OTLP receiver's answer."""
    recorder.flush()
    for worker in _workers(recorder):
        worker.flush(None)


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
        for stage in ("pipeline", "otlp", "store", "tap"):
            assert not server.metric("npast_telemetry_dropped_total", stage=stage), stage
