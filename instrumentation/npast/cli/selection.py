"""Choose stored generations by id or by time, for the commands that pass them on."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import click

from npast.cli.flags import Command, db_flag
from npast.errors import UserError
from npast.pipeline.ages import moment_ns
from npast.record import Generation, Run
from npast.store import Store, StoreError


def _moment(_context: click.Context, _parameter: click.Parameter, text: str | None) -> int | None:
    try:
        return None if text is None else moment_ns(text)
    except UserError as error:
        raise click.BadParameter(str(error)) from None


since_flag = click.option(
    "--since", metavar="AGE", callback=_moment, help="From an age (2h) or a time (ISO 8601)."
)
until_flag = click.option(
    "--until", metavar="AGE", callback=_moment, help="Only those that began before then."
)


def selection_flags(command: Command) -> Command:
    """Add the arguments of `selected`."""
    names = click.argument("names", metavar="[ID]...", nargs=-1)
    runs = click.option("--runs", is_flag=True, help="Take the runs, not the generations.")
    return names(since_flag(until_flag(runs(db_flag(command)))))


def selected(
    db: Path, names: Sequence[str], since: int | None, until: int | None, runs: bool = False
) -> Iterator[Generation | Run]:
    """Yield all the generations that can be read, and only then report damaged ones. With `runs`,
    yield the runs instead. An id may be of either."""
    store = Store(db)
    if names:
        if since is not None or until is not None:
            raise click.UsageError("give ids or a time range, not both")
        yield from [store.record(name) for name in names]
        return
    if runs:
        yield from reversed(store.runs(None, since_ns=since, until_ns=until))
        return
    damage: list[StoreError] = []
    yield from store.generations(since, until, damage.append)
    if damage:
        raise UserError(f"{len(damage)} generations could not be read: {damage[0]}")
