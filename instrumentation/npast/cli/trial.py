"""`npast trial`"""

import asyncio
import shlex
import signal
import sys
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import click
import msgspec

from npast.cli.flags import db_flag
from npast.cli.output import print_bytes, print_lines
from npast.cli.selection import since_flag, until_flag
from npast.cli.trial_page import trial_page
from npast.errors import UserError
from npast.experiments.trial.engine import DidNotRun, Side
from npast.experiments.trial.rounds import run_trial
from npast.experiments.trial.traffic import Traffic, by_conversation, choose
from npast.pipeline.ages import age_seconds
from npast.protocol.commands import HIDDEN, settings_in, with_flags
from npast.record import Generation
from npast.sources.model_file import vocabulary_digest
from npast.store import NotFound, Store, Summary
from npast.store.runs import StoredRun
from npast.terminal import words
from npast.terminal.runs import run_summary
from npast.terminal.screen import Screen

_START_SECONDS = 3  # To start and stop npast and the engine, beside loading the model.
_GIVE_BASELINE = "Give the engine's command with --baseline 'llama-server …'"


class _Command(click.Command):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        """Ids and the command are both lists, and click does not say where `--` stood."""
        at = args.index("--") if "--" in args else len(args)
        left = super().parse_args(ctx, args[:at])
        ctx.params["given"] = args[at + 1 :]
        return left


@click.command("trial", cls=_Command)
@click.argument("names", metavar="[ID]... (--remedy | -- COMMAND...)", nargs=-1)
@click.option("--remedy", is_flag=True, help="Try the server's flags that `npast report` advises.")
@click.option("--baseline", metavar="COMMAND", help="Compare with this, not the stored command.")
@since_flag
@until_flag
@click.option("--budget", metavar="TIME", default="10m", help="Play no more than fits this.")
@click.option("--rounds", type=click.IntRange(3, 100), help="By default 3 to 5, as time allows.")
@click.option("--fail-if", type=click.Choice(["slower"]), help="Exit with 1 on this verdict.")
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")
@db_flag
def command(
    names: tuple[str, ...],
    given: list[str],
    remedy: bool,
    baseline: str | None,
    since: int | None,
    until: int | None,
    budget: str,
    rounds: int | None,
    fail_if: str | None,
    as_json: bool,
    db: Path,
) -> None:
    """Prove a change: play stored traffic on the engine as it ran, and as changed.

    An ID stands for its whole conversation. A COMMAND of only flags changes the stored one.
    """
    if remedy == bool(given):
        raise click.UsageError("give --remedy, or -- and a command")
    if names and (since is not None or until is not None):
        raise click.UsageError("give ids or a time range, not both")
    if (seconds := age_seconds(budget)) is None:
        raise click.BadParameter(
            f"{budget!r} is not a time such as 90s or 10m", param_hint="--budget"
        )
    store, screen = Store(db), Screen()
    report = store.report(since, until) if remedy else None
    if report and not (report.change and (report.change.server_flags or report.change.drop_flags)):
        raise UserError("the report advises no flag for the server, so there is nothing to try")
    model = store.run(report.run).run.model if report and report.run else None
    summaries = _summaries(store, names, since, until, model)
    stored = _run_of(store, summaries[0])
    start_seconds = _START_SECONDS + ((stored and stored.run.load_ms) or 0) / 1000
    traffic = choose(_conversations(store, summaries), seconds, start_seconds, rounds)
    before = _baseline(stored, baseline)
    if report and report.change:
        changed = with_flags(before.words, report.change.server_flags, report.change.drop_flags)
        after = replace(before, name="candidate", words=changed)
    elif given[0].startswith("-"):
        after = replace(before, name="candidate", words=with_flags(before.words, given))
    else:
        after = Side("candidate", given)
    _refuse_what_cannot_work(store, before, after)
    for line in _plan(before, after, traffic, len(summaries)):
        click.echo(words.escape(line), err=True)
    for name in ("SIGTERM", "SIGHUP"):
        if hasattr(signal, name):
            signal.signal(getattr(signal, name), signal.default_int_handler)
    try:
        trial = asyncio.run(run_trial(before, after, traffic, _Progress(traffic)))
    except DidNotRun as error:
        for line in run_summary(screen, error.run) if error.run else ():
            click.echo(line, err=True)
        raise
    print_bytes([msgspec.json.encode(trial)]) if as_json else print_lines(trial_page(screen, trial))
    sys.exit(int(trial.verdict == fail_if))


class _Progress:
    def __init__(self, traffic: Traffic) -> None:
        self._traffic, self._sent = traffic, 0

    def __call__(self, round: int, side: str) -> None:
        count = len(self._traffic.generations)
        self._sent = self._sent % count + 1
        line = f"Round {round} of {self._traffic.rounds}, {side}: {self._sent} of {count} requests"
        is_last = self._sent == count
        if sys.stderr.isatty():
            click.echo(f"\r{line}", err=True, nl=is_last)
        elif is_last:
            click.echo(line, err=True)


def _summaries(
    store: Store, names: Sequence[str], since: int | None, until: int | None, model: str | None
) -> list[Summary]:
    """List the requests to choose from, newest first. An engine has one model."""
    found: dict[str, Summary] = {}
    for name in names:
        try:
            found |= {turn.id: turn for turn in store.turns(name).turns}
        except NotFound:
            found |= {(one := store.summary(name)).id: one}
    listed = list(found.values()) or store.summaries(
        limit=None, since_ns=since, until_ns=until, model=model
    )
    ended = [one for one in listed if not one.derived and one.outcome != "running"]
    if not ended:
        raise UserError("there is no stored request to play; `npast run` records them")
    ended.sort(key=lambda one: -one.seq)
    return [one for one in ended if one.model == ended[0].model]


def _conversations(store: Store, summaries: list[Summary]) -> Iterator[list[Generation]]:
    for ids in by_conversation((one.id, one.conversation) for one in summaries):
        yield [store.get(id) for id in ids]


def _run_of(store: Store, summary: Summary) -> StoredRun | None:
    try:
        return store.run(summary.run) if summary.run else None
    except NotFound:
        return None


def _baseline(stored: StoredRun | None, given: str | None) -> Side:
    if given:
        try:
            return Side("baseline", shlex.split(given))
        except ValueError as error:
            raise UserError(f"--baseline is not a command: {error}") from None
    if not (stored and stored.run.command and stored.run.engine == "llama-server"):
        raise UserError(
            f"the store has no command of a llama-server for this traffic. {_GIVE_BASELINE}"
        )
    run = stored.run
    side = Side("baseline", list(run.command), run.variables, run.folder)
    shown = words.escape(shlex.join(run.command))
    if stored.is_imported:
        raise UserError(
            f"this command came from a file, so npast will not start it: {shown}\n{_GIVE_BASELINE}"
        )
    if any(HIDDEN in word for word in side.command):
        raise UserError(f"this command was stored without its secrets: {shown}\n{_GIVE_BASELINE}")
    if run.folder and not Path(run.folder).is_dir():
        raise UserError(
            f"the command was started in {run.folder!a}, which is gone. {_GIVE_BASELINE}"
        )
    return side


def _refuse_what_cannot_work(store: Store, *sides: Side) -> None:
    for run in store.runs():
        if run.outcome == "running" and run.runtime.gpu_layers:
            raise UserError(
                f"the server of run {run.id} is still on the GPU. Stop it for the trial"
            )
    files = {
        Path(s.folder or "", name) for s in sides if (name := settings_in(s.words).get("--model"))
    }
    if len(files) > 1 and len(set(filter(None, map(vocabulary_digest, files)))) > 1:
        raise UserError(
            "the two models have other vocabularies, so the same ids would mean other words"
        )


def _plan(before: Side, after: Side, traffic: Traffic, stored: int) -> Iterator[str]:
    for side in (before, after):
        yield f"{side.name.capitalize() + ':':<11}{shlex.join(side.command)}"
    count = len(traffic.generations)
    some = f"{count:,} of " * (count < stored) + words.count(stored, "request")
    took = (
        f"{traffic.seconds:.0f} s"
        if traffic.seconds < 100
        else words.duration(1000 * traffic.seconds)
    )
    yield f"Playing {some} in {traffic.rounds} rounds, for about {took}."
