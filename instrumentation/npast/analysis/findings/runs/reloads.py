"""Models that are loaded again and again."""

from collections.abc import Sequence
from typing import NamedTuple

from npast.analysis.findings.case import counted, known, seconds
from npast.record import Change, Finding, Run

_IDLE_MS = 300_000  # Ollama's default keep_alive. A load after so long a pause is no thrashing.
_LEAST_RELOADS = 2


class _Reload(NamedTuple):
    run: Run
    before: int  # The place of the same model's run before it.
    was_evicted: bool


def model_thrash(runs: Sequence[Run]) -> Finding | None:
    """Judge the last of these runs, which are in the order of their start."""
    first, reloads = len(runs) - 1, list[_Reload]()
    for at in reversed(range(len(runs))):
        if at >= first and (reload := _as_reload(runs, at)):
            reloads.append(reload)
            first = min(first, reload.before)
    if len(reloads) < _LEAST_RELOADS or reloads[0].run is not runs[-1]:
        return None
    loads, evictions = runs[first:], sum(reload.was_evicted for reload in reloads)
    models = len({run.model_key for run in loads})
    load_ms = sum(run.load_ms or 0 for run in loads)
    wasted_ms = sum(reload.run.load_ms or 0 for reload in reloads)
    if reloads[0].was_evicted:
        reason, said = "evicted", f"{models} models take each other's place"
        remedy, change = _keep_loaded(runs[-1], models)
    else:
        sizes = sorted(
            {run.runtime.n_ctx or 0 for run in loads if run.model_key == runs[-1].model_key}
        )
        reason = "context_changed"
        said = f"Clients ask for different contexts ({', '.join(map(str, sizes))})"
        remedy = f"Have all clients send the same num_ctx, such as {sizes[-1]}, or none at all."
        change = Change(request={"options": {"num_ctx": sizes[-1]}})
    took = f" They took {seconds(load_ms)}, of which {seconds(wasted_ms)} went on reloads." * bool(
        load_ms
    )
    return Finding(
        code="model_thrash",
        reason=reason,
        message=f"{said}, so there were {counted(len(loads), 'load')} in a row.{took} "
        "Each reload also loses the prompt cache.",
        remedy=remedy,
        change=change,
        evidence=known(
            loads=len(loads),
            reloads=len(reloads),
            models=models,
            evictions=evictions,
            load_ms=load_ms or None,
            wasted_ms=wasted_ms or None,
        ),
    )


def _as_reload(runs: Sequence[Run], at: int) -> _Reload | None:
    run = runs[at]
    before = next((n for n in reversed(range(at)) if runs[n].model_key == run.model_key), None)
    if before is None or run.unused_ms is None or run.unused_ms >= _IDLE_MS:
        return None
    sizes = {run.runtime.n_ctx, runs[before].runtime.n_ctx}
    if run.launcher == "ollama" and len(sizes) == 2 and None not in sizes:
        return _Reload(run, before, False)
    return _Reload(run, before, True) if at - before > 1 else None


def _keep_loaded(run: Run, models: int) -> tuple[str, Change | None]:
    otherwise = "Or send all requests to one model."
    if run.launcher == "router":
        flags = "--models-max", str(models)
        said = f"Start the router with {' '.join(flags)}, if the models fit together. {otherwise}"
        return said, Change(server_flags=flags)
    if run.launcher == "llama-swap":
        said = "Put the models in one group with `swap: false`, if they fit together."
        return f"{said} {otherwise}", None
    if 0 < int(_digits(run.variables.get("OLLAMA_MAX_LOADED_MODELS"))) < models:
        said = f"Set OLLAMA_MAX_LOADED_MODELS={models}, if the models fit together. {otherwise}"
        return said, Change(server_env={"OLLAMA_MAX_LOADED_MODELS": str(models)})
    said = (
        "Let them fit on the GPU together: give them a smaller num_ctx, or run the smaller one on "
        "the CPU with num_gpu 0. See that no client sends keep_alive 0, and that "
        f"OLLAMA_MAX_LOADED_MODELS is not below {models}."
    )
    return f"{said} {otherwise}", None


def _digits(text: str | None) -> str:
    return text if text and text.isascii() and text.isdecimal() and len(text) < 6 else "0"
