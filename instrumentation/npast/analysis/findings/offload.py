"""A model that is divided between a GPU and the CPU."""

from npast.analysis.findings.case import SHORTEST_COST_MS, Case, known, seconds
from npast.analysis.findings.remedies import byte_size, less_memory
from npast.record import Finding, Generation, Offload

# A CPU is often ten times slower than a GPU, so a small share of the model matters.
_LEAST_SHARE = 0.02
_MARGIN = 2**30  # Bytes, for the buffers that a step works in. --fit leaves as much.


def partial_offload(case: Case) -> Finding | None:
    generation, runtime = case.generation, case.generation.runtime
    if (offload := runtime.offload) is None:
        return None
    on_cpu, total = offload.cpu_bytes or 0, runtime.n_layers or 0
    layers = total - runtime.gpu_layers - (runtime.rpc_layers or 0) if runtime.gpu_layers else 0
    byte_share = on_cpu / (on_cpu + offload.gpu_bytes) if offload.gpu_bytes else 0
    share = max(byte_share, layers / total if layers > 0 else 0)
    steps_ms, has_room = _steps_ms(generation), _has_room(offload)
    # Who keeps experts on the CPU has made the best of a small GPU, unless it is not so small.
    by_tensor = offload.set_by not in (None, "--fit", "--n-gpu-layers")
    if share < _LEAST_SHARE or not _took_long(generation, steps_ms) or (by_tensor and not has_room):
        return None

    reason: str | None
    if offload.set_by == "--fit" or (offload.set_by is None and has_room is False):
        reason = "does_not_fit"
    else:
        reason = "asked" if offload.set_by or has_room else None
    why, remedy = _explain(case, offload, reason, has_room)
    if layers > 0:
        size = f" and {byte_size(on_cpu)} of its weights" if on_cpu else ""
        what = f"{layers} of the model's {total} layers{size}"
    else:
        what = f"{byte_size(on_cpu)} of the model ({share:.0%})"
    return Finding(
        code="partial_offload",
        reason=reason,
        message=f"The CPU has {what}{why}{_time_taken(generation, steps_ms)}",
        remedy=remedy,
        change=case.controls.change(n_gpu_layers=999)
        if reason == "asked" and has_room and not by_tensor
        else None,
        evidence=known(
            cpu_layers=layers if layers > 0 else None,
            gpu_layers=runtime.gpu_layers,
            n_layers=runtime.n_layers,
            cpu_bytes=offload.cpu_bytes,
            gpu_bytes=offload.gpu_bytes,
            cache_bytes=offload.cache_bytes,
            needed_bytes=offload.needed_bytes,
            free_bytes=offload.free_bytes,
            steps_ms=steps_ms,
        ),
    )


def _has_room(offload: Offload) -> bool | None:
    """Whether the GPUs could hold it all. `None` if that is unknown, or too close to say."""
    if not (offload.needed_bytes and offload.free_bytes):
        return None
    spare = offload.free_bytes - offload.needed_bytes
    return None if 0 <= spare < _MARGIN else spare > 0


def _explain(
    case: Case, offload: Offload, reason: str | None, has_room: bool | None
) -> tuple[str, str]:
    """Give the rest of the message's first sentence with the sizes, and the remedy."""
    names, sizes = case.controls, ""
    make_room = less_memory(case.generation, names)
    # What --fit found at the time counts for more than an estimate that leaves out the cache.
    if has_room is False or (has_room and reason == "asked"):
        needed, free = byte_size(offload.needed_bytes or 0), byte_size(offload.free_bytes or 0)
        sizes = f" All of it needs at least {needed} on the GPU, which had {free} free for it."
    if reason == "does_not_fit":
        then = "" if offload.set_by else f" Then load the model with {names.offload}."
        return f", for lack of room on the GPU.{sizes}", f"Make room: {make_room}.{then}"
    if offload.set_by not in (None, "--n-gpu-layers"):
        return f", as {offload.set_by} asked.{sizes}", f"Take away {offload.set_by}."
    why = f", as {names.gpu_layers} asked." if reason else ". The log does not say why."
    if has_room is False:
        return why + sizes, f"Make room: {make_room}. Then raise {names.gpu_layers}."
    if offload.set_by and names.fits_by_itself and not has_room:
        return why, f"Take away {names.gpu_layers}, so that the engine offloads all that has room."
    fallback = f"If memory runs out, raise {names.gpu_layers} only as far as the model loads."
    return why + sizes, f"Load the model with {names.offload}. {fallback}"


def _steps_ms(generation: Generation) -> float | None:
    spent, timings = generation.time_spent, generation.timings
    parts = (spent.prompt, spent.decode) if spent else (timings.prompt_ms, timings.predict_ms)
    return sum(filter(None, parts)) or None


def _took_long(generation: Generation, steps_ms: float | None) -> bool:
    if (ms := steps_ms or generation.timings.total_ms) is None:
        # A log may time nothing, as when it has only the start-up.
        return generation.capture == "log" and generation.outcome not in ("rejected", "error")
    return ms >= SHORTEST_COST_MS and generation.outcome != "rejected"


def _time_taken(generation: Generation, steps_ms: float | None) -> str:
    if steps_ms:
        return f" The engine's steps for this request took {seconds(steps_ms)}."
    total_ms = generation.timings.total_ms
    return f" The request took {seconds(total_ms)}." if total_ms else ""
