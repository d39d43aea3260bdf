"""`npast replay`"""

import asyncio
import json
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import click
import msgspec

from npast.analysis.compare import compare
from npast.cli.experiment import server_flags, storing
from npast.cli.output import print_lines
from npast.errors import UserError
from npast.experiments.origins import SETTABLE
from npast.experiments.remedies import RemedyTest, needs_restart, settings_for, try_remedy
from npast.experiments.replay import Plan, Replay, replay, request
from npast.experiments.target import connect
from npast.protocol.json_access import Json
from npast.record import Generation, Settings
from npast.sources.http.urls import parse_url
from npast.store import Store
from npast.terminal import results, words
from npast.terminal.difference import difference
from npast.terminal.experiments import noise_sentence
from npast.terminal.screen import Screen

_BY_CHANCE = 0.1
_TYPES: dict[str, Any] = {field.name: field.type for field in msgspec.structs.fields(Settings)} | {
    "grammar": str,
    "json_schema": dict,
    "logit_bias": list | dict,
    "lora": list,
}


def _changes(_context: click.Context, _parameter: click.Parameter, given: tuple[str, ...]) -> Json:
    changes = {}
    for name, _, text in (pair.partition("=") for pair in given):
        name = name.strip().lower().replace("-", "_").replace("n_predict", "max_tokens")
        if name not in SETTABLE:
            raise click.BadParameter(f"{name!r} is not one of: {', '.join(SETTABLE)}")
        try:
            value = json.loads(text)
        except ValueError:
            value = [text] if name == "stop" else text
        try:
            changes[name] = msgspec.convert(value, _TYPES[name], strict=False)
        except msgspec.ValidationError as error:
            raise click.BadParameter(f"{name}={text}: {error}") from None
    return changes


@click.command("replay")
@click.argument("name", metavar="ID")
@click.option("--from", "keep", type=click.IntRange(0), metavar="N", help="Keep N tokens.")
@click.option("--token", type=click.IntRange(0), metavar="TOKEN_ID", help="Take this one next.")
@click.option(
    "--set", "changes", multiple=True, callback=_changes, metavar="NAME=VALUE", help="A setting."
)
@click.option("--remedy", is_flag=True, help="Run it with and without its finding's remedy.")
@click.option("--runs", type=click.IntRange(1, 100), default=5, help="Seeds for --remedy.")
@server_flags
def command(
    name: str,
    keep: int | None,
    token: int | None,
    changes: Json,
    remedy: bool,
    runs: int,
    url: str,
    api_key: str | None,
    model: str | None,
    db: Path,
) -> None:
    """Run a stored generation again, or branch from one of its tokens."""
    if token is not None and keep is None:
        raise click.UsageError("--token needs --from, which says where it goes")
    if remedy and keep is not None:
        raise click.UsageError("--remedy runs the whole answer, so it takes no --from")
    origin, screen = Store(db).get(name), Screen()
    plan, address = Plan(changes=changes, keep=keep, token=token), parse_url(url)
    if remedy and not origin.findings:
        raise UserError(f"{origin.id} has no finding, so there is no remedy to try")
    if remedy and not any(settings_for(one, origin, True) for one in origin.findings):
        print_lines(_untried(screen, origin, None))
        return
    request(origin, plan)  # What cannot be replayed is refused before any server is asked.

    async def run(store: Callable[[Generation], None]) -> Iterator[str]:
        async with connect(address, api_key, model, origin.model) as target:
            if not remedy:
                made = await replay(target, origin, plan)
                store(made.generation)
                return _replay_lines(screen, origin, plan, made)
            with click.progressbar(length=2 * runs, label="Replaying", file=sys.stderr) as bar:

                def done(made: Replay) -> None:
                    store(made.generation)
                    bar.update(1)

                test = await try_remedy(target, origin, changes, runs, done)
            return _remedy_lines(screen, origin, test) if test else _untried(screen, origin, None)

    with storing(db) as store:
        lines = asyncio.run(run(store))
    print_lines(lines)


def _replay_lines(screen: Screen, origin: Generation, plan: Plan, made: Replay) -> Iterator[str]:
    yield from difference(screen, origin, made.generation)
    index = compare(origin, made.generation).output.index
    if plan == Plan() and index is not None:
        why = noise_sentence(origin, made.generation, index, bool(made.caveats))
        yield from screen.paragraph(why)
    yield from results.problems(screen, made.generation)
    yield from _caveats(screen, [made])
    yield f"Stored as {made.generation.id}."


def _remedy_lines(screen: Screen, origin: Generation, test: RemedyTest) -> Iterator[str]:
    before, after, runs = test.count(test.without), test.count(test.remedied), len(test.without)
    greedy = not test.without[0].generation.settings.temperature
    remedy = " and ".join(f"{name} {value:g}" for name, value in test.changes.items())
    remedy = f"DRY ({remedy})" if test.changes.get("dry_multiplier") else remedy
    yield (
        f"{test.finding.code} came in {before} of {runs} runs as it was, "
        f"and in {after} of {runs} with {remedy}."
    )
    if not before and test.finding.code == "sampler_override" and _hides_samplers(origin, test):
        yield "This server does not show its samplers, so it may go unseen. Use `npast run`."
    elif not before:
        yield "It did not come back, so these runs cannot show whether the remedy helps."
    elif after >= before:
        yield "The remedy did not help."
    elif not greedy and test.chance() > _BY_CHANCE:
        yield "So small a difference may be chance. Try more --runs."
    else:
        yield "The remedy helped, but not every time." if after else "The remedy helped."
    if greedy:
        yield "At temperature 0 the seed changes nothing, so the runs are not independent."
    for label, replays in (("as it was", test.without), ("with the remedy", test.remedied)):
        yield f"  {label + ':':<17}" + " ".join(words.short_id(r.generation.id) for r in replays)
    yield from _caveats(screen, test.without + test.remedied)
    yield from _untried(screen, origin, test)


def _hides_samplers(origin: Generation, test: RemedyTest) -> bool:
    """Whether the origin's samplers were seen, and those of the replays were not."""
    both = origin, test.without[0].generation
    return [any(token.sampler_prob for token in one.tokens) for one in both] == [True, False]


def _untried(screen: Screen, origin: Generation, test: RemedyTest | None) -> Iterator[str]:
    for finding in origin.findings:
        if needs_restart(finding, origin):
            lead = "needs a restart of the server"
        elif test is None:
            lead = "has no remedy that a replay can set"
        else:
            continue
        yield from screen.paragraph(words.escape(f"{finding.code} {lead}: {finding.remedy}"))


def _caveats(screen: Screen, replays: list[Replay]) -> Iterator[str]:
    for caveat in dict.fromkeys(caveat for made in replays for caveat in made.caveats):
        yield from screen.paragraph(words.escape(caveat), "yellow", "Caveat: ", " " * 8)
