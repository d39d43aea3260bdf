"""`npast import`"""

import io
import os
import sys
from collections.abc import Iterator
from contextlib import ExitStack, closing
from dataclasses import replace
from typing import BinaryIO

import click
from rich.console import Console
from rich.markup import escape
from rich.progress import Progress

from npast.cli.flags import recording_flags
from npast.errors import UserError
from npast.pipeline import health
from npast.pipeline.options import Options
from npast.pipeline.recorder import Recorder
from npast.sources.logs.limits import MAX_LINE
from npast.sources.logs.reader import FORMATS, LogReader
from npast.store import Store
from npast.terminal import words

_UNKNOWN = (
    f"is in no format that npast reads. Those are, as UTF-8 text: {', '.join(FORMATS[:-1])} "
    f"and {FORMATS[-1]}."
)
_NO_REQUEST = "shows no request. With -v (koboldcpp: --debugmode), the engine logs every token."


@click.command("import")
@click.argument("files", metavar="FILE...", nargs=-1, required=True)
@recording_flags()
def command(files: tuple[str, ...], options: Options) -> None:
    """Diagnose logs and saved responses, and store what they hold. `-` is standard input."""
    from npast.assembly import build_recorder

    store = Store(options.store) if options.store else None
    if store:
        store.count()  # A store that cannot be used is an error now, and not a loss later.
    failed = False
    with closing(build_recorder(replace(options, lossless=True))) as recorder:
        for name in files:
            try:
                _import(name, recorder, store)
            except (UserError, OSError) as error:
                failed = True
                reason = error.strerror if isinstance(error, OSError) else error
                click.echo(f"Error: {words.escape(name)}: {reason}", err=True)
        recorder.close(timeout=None)
    losses = health.dropped()
    if lost := losses.get(("store", "generations"), 0) + losses.get(("otlp", "spans"), 0):
        raise UserError(
            f"{words.count(lost, 'generation')} did not reach the store or the endpoint"
        )
    sys.exit(failed)


def _import(name: str, recorder: Recorder, store: Store | None) -> None:
    reader, new, old = LogReader(), 0, 0
    hints: dict[str, None] = {}
    try:
        with ExitStack() as stack:
            for generation in reader.read(_rows(_open(name, stack))):
                known = store is not None and generation.id in store
                # What is already stored is shown again, and goes nowhere else.
                recorder.replay(generation, only="terminal" if known else None)
                new, old = new + (not known), old + known
                if generation.capture == "log" and generation.missing == len(generation.tokens):
                    hints |= dict.fromkeys(generation.notes[: 3 * (len(hints) < 3)])
    finally:
        recorder.flush()
        _report(words.escape(name), reader, new, old, list(hints))
    if not new + old:
        raise UserError(f"it {_why_nothing(reader)}")


def _why_nothing(reader: LogReader) -> str:
    if reader.formats:
        return _NO_REQUEST
    if reader.skipped:
        return "holds nothing whole enough to read"
    return "is empty" if reader.blank else _UNKNOWN


def _open(name: str, stack: ExitStack) -> BinaryIO:
    file = sys.stdin.buffer if name == "-" else stack.enter_context(open(name, "rb"))  # noqa: SIM115
    console = Console(stderr=True)
    if not (console.is_terminal and file.seekable() and (size := os.fstat(file.fileno()).st_size)):
        return file
    progress = stack.enter_context(Progress(console=console, transient=True))
    return progress.wrap_file(file, size, description=escape(words.escape(name)))


def _rows(file: BinaryIO) -> Iterator[str]:
    # A token that is part of a character stands in a log as its raw bytes.
    text = io.TextIOWrapper(file, "utf-8-sig", errors="surrogateescape", newline="")
    while row := text.readline(MAX_LINE + 1):
        yield row


def _report(name: str, reader: LogReader, new: int, old: int, hints: list[str]) -> None:
    lines = []
    if new + old:
        kinds = " and ".join(kind for kind in FORMATS if kind in reader.formats)
        again = f", {old:,} of them already stored" if old else ""
        lines.append(f"{words.count(new + old, 'generation')} from {kinds}{again}")
        if reader.other_lines:
            lines.append(f"passed over {words.count(reader.other_lines, 'line')} about no request")
    for reason, (count, first) in reader.skipped.items():
        lines.append(f"skipped {words.count(count, 'line')}, from line {first}: {reason}")
    for line in lines + hints:
        click.echo(f"{name}: {words.escape(line)}", err=True)
