"""Offer each line of a log to the formats, which find requests, and to the tracker of runs."""

import re
import sys
from collections.abc import Iterable, Iterator
from typing import Any

import msgspec

from npast.errors import UserError
from npast.protocol.json_access import mapping, real, string
from npast.record import FORMAT, Generation, Run, from_json, from_parsed
from npast.sources.logs.backlog import Backlog
from npast.sources.logs.docker import unwrapped
from npast.sources.logs.draft import sampler_settings
from npast.sources.logs.formats import FORMATS
from npast.sources.logs.json_values import CUT, MultilineJson, opens_json, values_in
from npast.sources.logs.limits import MAX_OPEN, Unreadable
from npast.sources.logs.lines import Line, Process, exact_bytes
from npast.sources.logs.multiline import whole_messages
from npast.sources.logs.openings import find_opening, opens, opens_message
from npast.sources.logs.pastes import clean_lines
from npast.sources.logs.program import Program
from npast.sources.logs.report import Report
from npast.sources.logs.runs.lives import Lives
from npast.sources.logs.runs.start_up import start_of_program
from npast.sources.logs.runs.tracker import RunTracker

# A flag has one digit, and a task's id that is cut names no task.
_LAST_NUMBER = re.compile(r"(?<!truncated = )(?<!id_task = )(?<!\d)\d{1,20}$")


class _Process:
    """One of the programs that write to a log, with its own instance of each format."""

    def __init__(self, backlog: Backlog, lives: Lives, process: Process) -> None:
        self.program = Program(backlog.add, opens, lives, process)
        self.formats = [format(self.program) for format in FORMATS]

    def close(self) -> None:
        for format in self.formats:
            format.close()


class LogReader:
    """Reads one file. Afterwards `report` has what it found and what it skipped."""

    def __init__(self) -> None:
        self.report = Report()
        self._backlog = Backlog(self.report)
        self._processes: dict[Process, _Process] = {}
        self._runs = RunTracker()
        self._multiline: MultilineJson | None = None

    def read(self, rows: Iterable[str]) -> Iterator[Generation | Run]:
        """Yield the generations and runs, with their findings. `rows` have their line ends.

        A `UserError` is raised only after all that came before it was yielded.
        """
        fault = None
        try:
            for line in whole_messages(clean_lines(unwrapped(rows))):
                try:
                    self._line(line)
                except Unreadable as reason:
                    self.report.skip(str(reason), line.number)
                if self._runs.lives.closed:
                    self._pass_runs(line.number)
                if self._backlog.is_full:
                    yield from self._backlog.take()
        except UserError as error:
            fault = error
        self._drop_multiline()
        for process in self._processes.values():
            process.close()
        for run in self._runs.lives:
            self._runs.lives.close(run)
        self._pass_runs(sys.maxsize)
        yield from self._backlog.take(everything=True)
        if fault:
            raise fault

    def _line(self, line: Line) -> None:
        if not line.end:  # The file may have been cut in the middle of this number.
            line.text = _LAST_NUMBER.sub("", line.text)
        if self._multiline:
            if self._multiline.takes(line):
                if self._multiline.complete:
                    texts, self._multiline = self._multiline.texts, None
                    self._json("".join(texts), line)
                return
            self._drop_multiline()
        if not (line.text or line.has_level):
            return
        self.report.blank = False
        if self._text(line) or not line.text:
            return
        # A prefix of a kind that is not known may stand before a line that is.
        line.skip(start := find_opening(line.text))
        self.report.other_lines += not (start and self._text(line))

    def _text(self, line: Line) -> bool:
        if not opens_json(line.text) and self._message(line):
            return True
        text = line.text  # A format may have taken off what stood before some JSON.
        if text.startswith(("data:", "error: {")):
            body = text[5:].lstrip() if text[0] == "d" else f'{{"error":{text[6:]}}}'
            if opens_json(body):
                self._json(body, line)
            return True
        if not opens_json(text):
            return False
        try:
            self._json(text, line)
        except Unreadable as reason:
            multiline = MultilineJson(line)
            if str(reason) != CUT or not multiline.takes(line) or multiline.complete:
                raise
            self._multiline = multiline
        return True

    def _message(self, line: Line) -> bool:
        process = self._process(line)
        for format in process.formats:
            if format.read(line):
                self.report.recognised = True
                if format.tells_of_runs:
                    self._runs.read(line)
                return True
        if sampler_settings(line.text, process.program.sampler):
            return True
        if not self._runs.read(line):
            return False
        self.report.recognised = True
        if start_of_program(line.text)[0]:
            self._processes.pop(line.process).close()
        return True

    def _pass_runs(self, line_number: int) -> None:
        closed = self._runs.lives.closed
        for run in closed:
            # Requests that a dead engine left open must leave before its run.
            is_dead = run.outcome == "failed" and run.launcher != "ollama"
            if is_dead and run.used_by and (process := self._processes.pop(run.process, None)):
                process.close()
            self._backlog.add_run(run, line_number)
        closed.clear()

    def _json(self, text: str, line: Line) -> None:
        if text.startswith(f'{{"format":{FORMAT},') and '"run_record":' not in text:
            try:  # By far the fastest way, and the usual case.
                return self._backlog.add_whole(from_json(exact_bytes(text)), line)
            except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
                pass
        for value in values_in(text):
            self._value(value, line)

    def _value(self, value: Any, line: Line) -> None:
        fields = mapping(value)
        if "format" in fields and "capture" in fields:
            for record in filter(None, map(mapping, (fields.get("run_record"), fields))):
                self._backlog.add_whole(_exported(record), line)
        elif (message := _wrapped_message(fields)) is not None:
            first, *rest = message.removesuffix("\n").split("\n")
            stamp = str(real(fields.get("time")))
            for text in [message.removesuffix("\n")] if "next token" in first else [first, *rest]:
                self._message(line.with_text(text.lstrip(), stamp))
        elif any(format.read_json(value, line) for format in self._process(line).formats):
            self.report.recognised = True
        else:
            self.report.other_lines += 1

    def _process(self, line: Line) -> _Process:
        if (process := self._processes.get(line.process)) is None:
            if len(self._processes) >= MAX_OPEN:
                self._processes.pop(next(iter(self._processes))).close()
            process = _Process(self._backlog, self._runs.lives, line.process)
            self._processes[line.process] = process
        return process

    def _drop_multiline(self) -> None:
        if self._multiline:
            self.report.skip(CUT, self._multiline.first.number, len(self._multiline.texts))
            self._multiline = None


def _wrapped_message(fields: dict[str, Any]) -> str | None:
    """Give the log line that `--log-jsonl` wrapped. The JSON of 2024 wraps none."""
    message = string(fields.get("msg"))
    return message if fields.get("type") == "log" or opens_message(message or "") else None


def _exported(fields: dict[str, Any]) -> Generation | Run:
    if fields.get("format") != FORMAT:
        raise Unreadable("an export from a newer npast; upgrade to read it")
    try:
        return (
            msgspec.convert(fields, Run) if fields.get("record") == "run" else from_parsed(fields)
        )
    except msgspec.ValidationError as error:
        where = str(error).rpartition(" - at ")[2][:60] if " - at " in str(error) else ""
        raise Unreadable(f"an exported record with a bad or missing value {where}") from None
