"""The remedy for a context that is too small, and how to tell an agent its size."""

from msgspec.structs import replace

from npast.analysis.findings.case import Case
from npast.analysis.findings.remedies import Remedy, larger_context, more_context
from npast.record import Change

_FURTHER_TURNS = 20  # Or as many again as the session has had, if that is more.


def more_room(case: Case, needed: int = 0) -> Remedy:
    """Give one request room for `needed` tokens, and a session room to go on as it has grown."""
    runtime, turn = case.generation.runtime, case.request.turn
    reached = max(needed, runtime.n_ctx or 0)
    growth = turn.growth(reached)
    turns = max(_FURTHER_TURNS, turn.number)
    wanted = reached + growth * turns if growth else needed
    if runtime.n_ctx_train and needed < runtime.n_ctx_train:
        wanted = min(wanted, runtime.n_ctx_train - 1)
    text = more_context(runtime, case.controls, wanted, case.shares_context)
    size = larger_context(runtime, wanted)
    if size and growth:
        lasts = (size - reached) // growth
        text += f" At {growth} tokens a turn, this session then has room for {lasts} more."
    change = context_change(case, size) if size and size > needed else None
    if told := tell_window(case, size or runtime.n_ctx):
        text += f" {told.text}"
        if told.change:
            change = replace(change or Change(), client_env=told.change.client_env)
    return Remedy(text, change)


def context_change(case: Case, size: int) -> Change | None:
    """Give each request a context of `size`."""
    generation = case.generation
    if generation.engine == "ollama" and (generation.route or "").startswith("/api/"):
        return Change(request={"options": {"num_ctx": size}})  # It overrules the server's variable.
    divided = generation.engine != "ollama" and not case.shares_context
    return case.controls.change(
        ctx_size=size * (generation.runtime.n_slots or 1) if divided else size
    )


def tell_window(case: Case, size: int | None) -> Remedy | None:
    if not (size and case.agent and (window := case.agent.window)):
        return None
    text = f"Tell {case.agent.name} that its window is {size}, with {window.setting.format(size)}."
    return Remedy(text, Change(client_env={window.env: str(size)}) if window.env else None)
