"""What differs between two runs of one model."""

from collections import Counter
from typing import NamedTuple

from npast.analysis.findings.remedies import byte_size
from npast.record import Run


class RunChange(NamedTuple):
    name: str
    before: str | None  # `None` if that run did not have it.
    now: str | None


def changes_since(earlier: Run, run: Run) -> list[RunChange]:
    """A run that failed to load never learned some facts, so those count only if both have them."""
    old, new = _given(earlier), _given(run)
    was, is_ = _learned(earlier), _learned(run)
    if any(one.crash and one.crash.loading for one in (earlier, run)):
        was, is_ = ({name: facts[name] for name in was if name in is_} for facts in (was, is_))
    old, new = was | old, is_ | new
    return [RunChange(n, old.get(n), new.get(n)) for n in new | old if old.get(n) != new.get(n)]


def placement(run: Run) -> dict[str, str]:
    """Give the size of each kind of buffer on each device, such as "weights on CUDA0"."""
    sizes: Counter[str] = Counter()
    for buffer in run.buffers:
        sizes[f"{buffer.kind} on {buffer.device}"] += buffer.bytes
    return {name: byte_size(size) for name, size in sizes.items()}


def _given(run: Run) -> dict[str, str]:
    return {flag: value or "set" for flag, value in run.settings.items()} | run.variables


def _learned(run: Run) -> dict[str, str]:
    runtime = run.runtime
    facts = {
        "build": runtime.version,
        "layers on a GPU": runtime.gpu_layers,
        "GPUs": ", ".join(runtime.gpus) or None,
        "model file": runtime.fingerprint,
        "quantisation": runtime.quantisation,
        "context": runtime.n_ctx,
        "slots": runtime.n_slots,
    }
    return {name: str(value) for name, value in facts.items() if value is not None} | placement(run)
