"""Choose stored generations by id or by time, for the commands that pass them on."""

import re
import time
from collections.abc import Iterator, Sequence
from datetime import datetime
from pathlib import Path

import click

from npast.cli.flags import Command, db_flag
from npast.errors import UserError
from npast.record import Generation
from npast.store import Store, StoreError

_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86400}


def _moment(_context: click.Context, _parameter: click.Parameter, text: str | None) -> int | None:
    if text is None:
        return None
    if ago := re.fullmatch(r"(\d{1,9})\s*([smhd])", text.strip().lower()):
        return time.time_ns() - int(ago[1]) * _SECONDS[ago[2]] * 10**9
    try:
        return round(datetime.fromisoformat(text.strip().upper()).timestamp() * 10**6) * 1000
    except (ValueError, OverflowError):
        raise click.BadParameter(
            f"{text!r} is neither a time such as 2026-05-01T14:30 nor an age such as 30m, 2h or 7d"
        ) from None


def selection_flags(command: Command) -> Command:
    """Add the arguments of `selected`."""
    for decorate in (
        db_flag,
        click.option("--until", callback=_moment, help="Only those that began before then."),
        click.option("--since", callback=_moment, help="From a time (ISO 8601) or an age (2h)."),
        click.argument("names", metavar="[ID]...", nargs=-1),
    ):
        command = decorate(command)
    return command


def selected(
    db: Path, names: Sequence[str], since: int | None, until: int | None
) -> Iterator[Generation]:
    """All that can be read is given before any damage is reported."""
    store = Store(db)
    if names:
        if since is not None or until is not None:
            raise click.UsageError("give ids or a time range, not both")
        yield from [store.get(name) for name in names]
        return
    damage: list[StoreError] = []
    yield from store.generations(since, until, damage.append)
    if damage:
        raise UserError(f"{len(damage)} generations could not be read: {damage[0]}")
