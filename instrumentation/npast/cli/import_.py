"""`npast import`"""

import sys
from contextlib import closing
from dataclasses import replace
from typing import cast

import click
from click.core import ParameterSource

from npast.cli.flags import recording_flags
from npast.cli.log_files import open_log, reason
from npast.errors import UserError
from npast.pipeline import health
from npast.pipeline.options import Options
from npast.pipeline.pipeline import LocalPipeline
from npast.pipeline.recorder import Recorder
from npast.record import Run
from npast.sources.logs.draft import specific_notes
from npast.sources.logs.reader import LogReader
from npast.store import Store, StoreSink
from npast.terminal import words

_MOST_NOTES = 3


@click.command("import")
@click.argument("files", metavar="FILE...", nargs=-1, required=True)
@recording_flags()
def command(files: tuple[str, ...], options: Options) -> None:
    """Diagnose logs and saved responses, and store what they hold. `-` is standard input."""
    from npast.assembly import build_recorder

    store = Store(options.store) if options.store else None
    if store:
        store.count()  # A store that cannot be used is an error now, and not a loss later.
    # Unless a number is asked for, a token keeps all the alternatives that the file has.
    source = click.get_current_context().get_parameter_source("top_k")
    top_k = None if source is ParameterSource.DEFAULT else options.top_k
    failed = False
    with closing(build_recorder(replace(options, lossless=True))) as recorder:
        for name in files:
            try:
                _import(name, recorder, store, top_k)
            except (UserError, OSError) as error:
                failed = True
                click.echo(f"Error: {words.escape(name)}: {reason(error)}", err=True)
        recorder.close(timeout=None)
    sinks = cast(LocalPipeline, recorder.pipeline).sinks
    if trimmed := sum(sink.trimmed for sink in sinks if isinstance(sink, StoreSink)):
        click.echo(
            f"The store's limits removed its oldest {words.count(trimmed, 'generation')}. "
            "--db-max-mb and --keep change them.",
            err=True,
        )
    losses = health.dropped()
    lost = losses.get(("store", "generations"), 0) + losses.get(("otlp", "spans"), 0)
    if lost:
        raise UserError(
            f"{words.count(lost, 'generation')} did not reach the store or the endpoint"
        )
    sys.exit(failed)


def _import(name: str, recorder: Recorder, store: Store | None, top_k: int | None) -> None:
    reader = LogReader()
    already_stored = 0
    notes: list[str] = []
    try:
        with open_log(name) as rows:
            for generation in reader.read(rows):
                if isinstance(generation, Run):
                    # A longer copy of a log may show more of a run that is stored already.
                    stored = store.runs(1, prefix=generation.id) if store else []
                    is_known = stored and stored[0].outcome == generation.outcome
                    recorder.record_run(generation, only="terminal" if is_known else None)
                    continue
                if top_k is not None:
                    for token in generation.tokens:
                        token.top = token.top[:top_k]
                if store is not None and generation.id in store:
                    already_stored += 1
                    recorder.replay(generation, analysed=True, only="terminal")
                else:
                    recorder.replay(generation, analysed=True)
                if generation.capture == "log" and len(notes) < _MOST_NOTES:
                    notes += [note for note in specific_notes(generation) if note not in notes]
    finally:
        recorder.pipeline.flush()
        remark = f", {already_stored:,} of them already stored" if already_stored else ""
        report = reader.report
        for line in (*report.lines(remark), *notes, *filter(None, [report.unexplained])):
            click.echo(words.escape(f"{name}: {line}"), err=True)
    if fault := reader.report.fault:
        raise UserError(fault)
