"""`npast explain`"""

from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import chain
from tempfile import SpooledTemporaryFile

import click
import msgspec
from msgspec.structs import replace

from npast.analysis.causes_found import CausesFound
from npast.cli.log_files import open_log, reason
from npast.cli.output import print_lines
from npast.errors import UserError
from npast.pipeline.options import default_content
from npast.pipeline.redact import redact, shareable
from npast.record import Generation, Run, to_json
from npast.sources.logs.draft import specific_notes
from npast.sources.logs.reader import LogReader
from npast.sources.logs.report import Report
from npast.terminal import results, words
from npast.terminal.markdown import BugReport
from npast.terminal.runs import run_line
from npast.terminal.screen import Screen

_IN_MEMORY = 2**22  # Of what is printed after the answer. A long log's waits in a nameless file.


class _Held:
    """Lines that can be printed only once the whole log is read."""

    def __init__(self) -> None:
        self._file = SpooledTemporaryFile(_IN_MEMORY, "w+", encoding="utf-8", newline="\n")  # noqa: SIM115

    def add(self, lines: Iterable[str]) -> None:
        self._file.write("".join(line + "\n" for line in lines))

    def __iter__(self) -> Iterator[str]:
        with self._file:
            self._file.seek(0)
            yield from (line[:-1] for line in self._file)


class _Text:
    def __init__(self, content: bool) -> None:
        self._content = content
        self._screen, self._causes, self._records = Screen(), CausesFound(), _Held()
        self._codes: Counter[str] = Counter()

    def add(self, record: Generation | Run) -> None:
        screen = self._screen
        record = record if self._content else _without_content(record)
        left = self._causes.add(record)
        self._codes.update(finding.code for finding in record.findings)
        above = ", ".join(finding.code for finding in record.findings if finding not in left)
        line = (
            run_line(screen, record) if isinstance(record, Run) else results.summary(screen, record)
        )
        self._records.add([line + (f"  ! {words.escape(above)}" if above else "")])
        if isinstance(record, Generation):
            rest = replace(record, findings=left)
            self._records.add(chain(results.problems(screen, rest), results.notes(screen, rest)))

    def lines(self, report: Report) -> Iterator[str]:
        screen, causes = self._screen, self._causes.gravest_first()
        for cause in causes:
            yield from results.cause_lines(screen, cause)
        if report.unexplained:
            yield from screen.paragraph(words.escape(report.unexplained), "", "? ", "  ")
        yield from [""] * bool(causes or report.unexplained)
        yield from self._records
        about = list(report.lines())
        if report.count or report.runs:
            found = ", ".join(f"{code} ({count:,})" for code, count in self._codes.items())
            about.insert(1, f"findings: {found or 'none in what the log shows'}")
            yield ""
        for line in about:
            yield from screen.paragraph(words.escape(line), "", "- ", "  ")


class _Markdown:
    def __init__(self, content: bool) -> None:
        self._report = BugReport(content)
        self.add = self._report.add

    def lines(self, report: Report) -> Iterator[str]:
        about = [*filter(None, [report.unexplained]), *report.lines()]
        return self._report.lines(about) if about else iter(())


class _Json:
    def __init__(self, content: bool) -> None:
        self._content = content
        self._lists = {"findings": _Held(), "runs": _Held(), "generations": _Held()}

    def add(self, record: Generation | Run) -> None:
        record = record if self._content else _without_content(record)
        if isinstance(record, Run):
            self._append("runs", record)
            where = {"run": record.id}
        else:
            self._append("generations", _outline(record))
            where = {"generation": record.id} | ({"run": record.run} if record.run else {})
        for finding in record.findings:
            self._append("findings", msgspec.to_builtins(finding) | where)

    def _append(self, name: str, value: object) -> None:
        self._lists[name].add([to_json(value).decode()])

    def lines(self, report: Report) -> Iterator[str]:
        for number, (name, held) in enumerate(self._lists.items()):
            yield f'{"]," if number else "{"}"{name}": ['
            yield from (("," if at else " ") + line for at, line in enumerate(held))
        notes = [*filter(None, [report.unexplained]), *report.lines()]
        yield f'],"notes": {to_json(notes).decode()}}}'


def _outline(generation: Generation) -> dict[str, object]:
    """Leave out its tokens and texts, which `import` and `export` give."""
    names = "id run engine model outcome error start_ns timings time_spent drafts"
    values = {name: getattr(generation, name) for name in names.split()} | {
        "prompt_count": generation.prompt.count,
        "cached": generation.prompt.cached,
        "token_count": generation.token_count,
        "tokens_per_second": generation.tokens_per_second,
        "findings": [finding.code for finding in generation.findings],
    }
    return {name: value for name, value in values.items() if value is not None}


def _without_content(record: Generation | Run) -> Generation | Run:
    if isinstance(record, Run):
        return record
    # Its tokens are only counted.
    return replace(redact(replace(record, tokens=[])), tokens=record.tokens)


@click.command("explain")
@click.argument("name", metavar="[FILE]", default="-")
@click.option("--markdown", is_flag=True, help="Print a short report to paste into a bug report.")
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")
@click.option(
    "--content/--no-content",
    default=None,
    help="Quote prompts and answers. With --markdown, that is off unless asked for.",
)
def command(name: str, markdown: bool, as_json: bool, content: bool | None) -> None:
    """Diagnose a log from FILE or standard input, and store nothing."""
    if markdown and as_json:
        raise click.UsageError("give --markdown or --json, not both")
    if content is None:
        content = not markdown and default_content()
    reader = LogReader()
    output = _Markdown(content) if markdown else _Json(content) if as_json else _Text(content)
    fault = None
    try:
        with open_log(name) as rows:
            for record in reader.read(rows):
                if isinstance(record, Generation):
                    record = replace(shareable(record), notes=specific_notes(record))
                output.add(record)
    except (UserError, OSError) as error:
        fault = reason(error)
    print_lines(output.lines(reader.report))
    if fault := fault or reader.report.fault:
        raise UserError(f"{'standard input' if name == '-' else words.escape(name)}: {fault}")
