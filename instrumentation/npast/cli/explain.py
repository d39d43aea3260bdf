"""`npast explain`"""

from collections import Counter

import click
from msgspec.structs import replace

from npast.cli.log_files import open_log, reason
from npast.cli.output import print_lines
from npast.errors import UserError
from npast.pipeline.options import default_content
from npast.pipeline.redact import redact, shareable
from npast.sources.logs.draft import specific_notes
from npast.sources.logs.reader import LogReader
from npast.terminal import results, words
from npast.terminal.markdown import BugReport
from npast.terminal.screen import Screen
from npast.terminal.sink import summary_lines


@click.command("explain")
@click.argument("name", metavar="[FILE]", default="-")
@click.option("--markdown", is_flag=True, help="Print a short report to paste into a bug report.")
@click.option(
    "--content/--no-content",
    default=None,
    help="Quote prompts and answers. With --markdown, that is off unless asked for.",
)
def command(name: str, markdown: bool, content: bool | None) -> None:
    """Diagnose a log from FILE or standard input, and store nothing."""
    if content is None:
        content = not markdown and default_content()
    reader, screen, bug_report = LogReader(), Screen(), BugReport(content)
    codes: Counter[str] = Counter()
    fault = None
    try:
        with open_log(name) as rows:
            for generation in reader.read(rows):
                generation = replace(shareable(generation), notes=specific_notes(generation))
                codes.update(finding.code for finding in generation.findings)
                if markdown:
                    bug_report.add(generation)
                    continue
                shown = generation if content else redact(replace(generation, tokens=[]))
                shown = replace(shown, tokens=generation.tokens)  # They are only counted.
                print_lines([*summary_lines(screen, shown), *results.notes(screen, shown)])
    except BrokenPipeError:
        raise
    except (UserError, OSError) as error:
        fault = reason(error)
    report = reader.report
    lines = list(report.lines())
    if not (report.count or fault):
        if report.start_ups:
            lines.append(f"it {report.why_nothing()}")
        else:
            fault = f"it {report.why_nothing()}"
    if markdown and lines:
        print_lines(bug_report.lines(lines))
    elif lines:
        if report.count:
            found = ", ".join(f"{code} ({count:,})" for code, count in codes.items())
            lines.insert(1, f"findings: {found or 'none in what the log shows'}")
            print_lines([""])
        for line in lines:
            print_lines(screen.paragraph(words.escape(line), "", "- ", "  "))
    if fault:
        raise UserError(f"{'standard input' if name == '-' else words.escape(name)}: {fault}")
