"""What the span of a run says."""

import time

from opentelemetry.trace import Status, StatusCode

from npast.record import Run
from npast.sinks.otel.attributes import Attributes, Value, known, runtime_attributes


def run_attributes(run: Run) -> Attributes:
    """It has no `gen_ai.*`, or a back end would count it as a call of the model."""
    crash = run.crash
    values: dict[str, Value | None] = {
        "npast.run": run.id,
        "npast.capture": run.capture,
        "npast.engine": run.engine,
        "npast.model": run.model,
        "npast.launcher": run.launcher,
        "npast.outcome": run.outcome,
        "npast.load_ms": run.load_ms,
        "npast.time_estimated": not (run.start_ns and run.end_ns) or None,
        "npast.signal": crash.signal if crash else None,
        "process.command_args": run.command,
        "process.exit.code": crash.exit_code if crash else None,
        "npast.findings": len(run.findings),
    }
    values |= {f"npast.buffer.{one.kind}.{one.device}": one.bytes for one in run.buffers}
    values |= {f"npast.finding.{finding.code}": True for finding in run.findings}
    return known(values) | runtime_attributes(run.runtime)


def run_status(run: Run) -> Status:
    failure = next((one for one in run.findings if one.code == "engine_failed"), None)
    return Status(StatusCode.ERROR, failure.message) if failure else Status()


def run_times(run: Run) -> tuple[int, int]:
    load_ns = round((run.load_ms or 0) * 1e6)
    start_ns = run.start_ns or (run.end_ns or time.time_ns()) - load_ns
    return start_ns, run.end_ns or start_ns + load_ns
