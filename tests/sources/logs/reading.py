import io
from pathlib import Path

from npast.record import Generation, Run
from npast.sources.logs.reader import LogReader

FIXTURES = {
    path.name: path.read_text() for path in sorted(Path(__file__).with_name("fixtures").iterdir())
}


def read(text, reader=None):
    return [record for record in records(text, reader) if isinstance(record, Generation)]


def runs(text):
    return [record for record in records(text) if isinstance(record, Run)]


def records(text, reader=None):
    return list((reader or LogReader()).read(io.StringIO(text, newline="")))


def report(text):
    reader = LogReader()
    read(text, reader)
    return "\n".join(reader.report.lines())


def codes(generation):
    return [finding.code for finding in generation.findings]


def counts(generations):
    return [(g.prompt.count, g.prompt.cached, g.token_count) for g in generations]


def kobold_request(first):
    listed = "".join(f"'w ({id})', " for id in (first, *range(100, 500)))
    dump = "[Debug: Dump {} Input Tokens, format: 6]\n" + listed + "\n"
    context = "[Debug: n_past=0 Context Size = 0]\n"
    return dump.format("Raw") + dump.format("Forwarded") + context + "Generating (1 / 9 tokens)\n"
