"""Make one set of settings out of the changes of many findings."""

from collections.abc import Iterable

from npast.analysis.findings.remedies import byte_size
from npast.protocol.commands import settings_in
from npast.record import Change, Run

_PRICES = {
    "--slot-prompt-similarity": "Requests then take turns.",
    "--batch-size": "A long prompt takes somewhat longer, above all on a GPU.",
    "--swa-full": "The cache grows to that of a model without a sliding window.",
    "--mlock": "The weights stay in memory, which other programs then lack.",
    "--n-gpu-layers": "It takes more of the GPU's memory.",
    "--models-max": "It takes the memory of each model that stays loaded.",
}


def is_applied(change: Change, run: Run) -> bool:
    """Whether this run already has all of a change that is the server's alone."""
    given = settings_in(run.command, run.variables) | settings_in(run.launcher_command)
    wanted = settings_in(change.server_flags)
    is_the_servers = bool(run.command and (wanted or change.drop_flags or change.server_env))
    return (
        is_the_servers
        and all(
            given.get(flag) == value or _is_enough(flag, given, value)
            for flag, value in wanted.items()
        )
        and not any(flag in given for flag in change.drop_flags)
        and change.server_env.items() <= run.variables.items()
    )


def _is_enough(flag: str, given: dict[str, str], value: str) -> bool:
    sizes = given.get(flag, ""), value
    is_size = flag in ("--ctx-size", "--cache-ram") and all(map(str.isdecimal, sizes))
    return is_size and int(sizes[0]) >= int(value)


def conflicts(change: Change, chosen: Change) -> bool:
    """Of two sizes the larger serves both, so those do not conflict."""
    ours, theirs = settings_in(change.server_flags), settings_in(chosen.server_flags)
    return any(
        theirs.get(flag, value) != value
        and not (_is_enough(flag, theirs, value) or _is_enough(flag, ours, theirs[flag]))
        for flag, value in ours.items()
    )


def combined(changes: Iterable[Change]) -> Change:
    """The fields of a request are left out: they mend that request, and might spoil another."""
    flags: dict[str, str] = {}
    whole = Change()
    for change in changes:
        wanted = settings_in(change.server_flags)
        flags |= {f: value for f, value in wanted.items() if not _is_enough(f, flags, value)}
        whole.drop_flags = tuple(dict.fromkeys((*whole.drop_flags, *change.drop_flags)))
        whole.server_env = change.server_env | whole.server_env
        whole.client_env = change.client_env | whole.client_env
    whole.server_flags = tuple(word for pair in flags.items() for word in pair if word)
    return whole


def price(change: Change, run: Run | None) -> str | None:
    """Say what a change costs in memory or in waiting."""
    wanted = settings_in(change.server_flags)
    said = [text for flag, text in _PRICES.items() if flag in wanted]
    if (size := wanted.get("--cache-ram", "")).isdecimal() and int(size):
        said.append(f"It takes up to {byte_size(int(size) << 20)} of the machine's memory.")
    if (size := wanted.get("--ctx-size", "")).isdecimal():
        cache = sum(one.bytes for one in run.buffers if one.kind == "cache") if run else 0
        now = run and (run.number("--ctx-size") or run.runtime.n_ctx)
        more = cache * (int(size) - now) // now if now else 0
        said.append(f"The cache takes {f'about {byte_size(more)} ' * (more > 0)}more memory.")
    return " ".join(said) or None
