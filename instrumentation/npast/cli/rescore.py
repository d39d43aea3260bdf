"""`npast rescore`"""

import asyncio
import sys
from collections.abc import Callable, Iterator
from pathlib import Path

import click
import msgspec

from npast.analysis.drift import drift
from npast.cli.experiment import server_flags, storing
from npast.cli.output import print_bytes, print_lines
from npast.experiments.rescore import rescore, scorable
from npast.experiments.target import connect
from npast.record import Generation
from npast.sources.http.urls import parse_url
from npast.store import Store
from npast.terminal import results, words
from npast.terminal.experiments import drift_lines
from npast.terminal.screen import Screen

Pairs = list[tuple[Generation, Generation]]


@click.command("rescore")
@click.argument("names", metavar="ID...", nargs=-1, required=True)
@click.option("--json", "as_json", is_flag=True, help="Print the figures as JSON.")
@server_flags
def command(
    names: list[str], as_json: bool, url: str, api_key: str | None, model: str | None, db: Path
) -> None:
    """Score the tokens of stored generations under another model or build."""
    origins, address = [Store(db).get(name) for name in names], parse_url(url)
    steps, pairs = sum(map(scorable, origins)), []

    async def run(store: Callable[[Generation], None]) -> None:
        async with connect(address, api_key, model, origins[0].model) as target:
            label = f"Scoring {words.count(steps, 'token')}"
            with click.progressbar(length=steps, label=label, file=sys.stderr) as bar:
                for origin in origins:
                    pairs.append((origin, await rescore(target, origin, lambda: bar.update(1))))
                    store(pairs[-1][1])

    with storing(db) as store:
        asyncio.run(run(store))
    if as_json:
        each = [
            {"from": a.id, "id": b.id, "notes": b.notes} | msgspec.to_builtins(drift([(a, b)]))
            for a, b in pairs
        ]
        print_bytes([msgspec.json.encode({"generations": each, "overall": drift(pairs)})])
    else:
        print_lines(_lines(Screen(), pairs))


def _lines(screen: Screen, pairs: Pairs) -> Iterator[str]:
    for origin, rescored in pairs:
        yield screen.paint(f"{_name(origin)} → {_name(rescored)}", "bold")
        yield from drift_lines(drift([(origin, rescored)]))
        yield from results.notes(screen, rescored)
    if len(pairs) > 1:
        yield screen.paint(f"Over all {len(pairs)}", "bold")
        yield from drift_lines(drift(pairs), with_ids=True)


def _name(generation: Generation) -> str:
    parts = words.short_id(generation.id), generation.model, generation.runtime.quantisation
    return words.escape(" ".join(filter(None, parts)))
