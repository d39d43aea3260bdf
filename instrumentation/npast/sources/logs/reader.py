"""Tell the formats apart, line by line, and give each generation an id that its content decides."""

import hashlib
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any

import msgspec

from npast.errors import UserError
from npast.protocol.loose import mapping, natural, string
from npast.record import FORMAT, Generation, from_json, from_parsed, to_json
from npast.sources.logs.banner import Banner, start_of_program
from npast.sources.logs.draft import Draft
from npast.sources.logs.formats.kobold import KoboldLog
from npast.sources.logs.formats.llama_cli import CliLog
from npast.sources.logs.formats.llama_server.events import from_fields
from npast.sources.logs.formats.llama_server.log import ServerLog
from npast.sources.logs.formats.saved import SavedResponses
from npast.sources.logs.limits import MAX_OPEN, Unreadable
from npast.sources.logs.lines import Line, exact_bytes, find_opening
from npast.sources.logs.messages import whole_messages
from npast.sources.logs.screen import clean_lines
from npast.sources.logs.values import CUT, Indented, opens_json, values_in

EXPORT = "npast's export"
FORMATS = (ServerLog.name, CliLog.name, KoboldLog.name, SavedResponses.name, EXPORT)


class _Program:
    """The readers for one of the programs that write to a log."""

    def __init__(self, done: list[Draft], banner: Banner | None = None) -> None:
        self.banner = banner or Banner()
        self.server = ServerLog(self.banner, done)
        self.logs = self.server, KoboldLog(self.banner, done), CliLog(self.banner, done)

    def close(self) -> None:
        for log in self.logs:
            log.close()


class LogReader:
    """Reads one file. Afterwards it has what it found and what it skipped."""

    def __init__(self) -> None:
        self.formats: set[str] = set()
        self.skipped: dict[str, tuple[int, int]] = {}  # For each reason: how many, and the first.
        self.other_lines = 0
        self.blank = True
        self._done: list[Draft] = []
        self._exported: list[Generation] = []
        self._programs: dict[tuple[str | None, ...], _Program] = {}
        self._saved = SavedResponses(self._done)
        self._indented: Indented | None = None
        self._seen: Counter[bytes] = Counter()

    def read(self, rows: Iterable[str]) -> Iterator[Generation]:
        """`rows` have their line ends. All that came before a `UserError` is given first."""
        fault = None
        try:
            for line in whole_messages(clean_lines(rows)):
                try:
                    self._line(line)
                except Unreadable as reason:
                    self._skip(str(reason), line.number)
                if self._done or self._exported:
                    yield from self._finished()
        except UserError as error:
            fault = error
        self._drop_indented()
        for program in self._programs.values():
            program.close()
        self._saved.close()
        yield from self._finished()
        if fault:
            raise fault

    def _line(self, line: Line) -> None:
        self.blank = self.blank and not line.text
        if self._indented:
            if self._indented.takes(line):
                if self._indented.complete:
                    texts, self._indented = self._indented.texts, None
                    self._json("".join(texts), line)
                return
            self._drop_indented()
        if not line.text or self._text(line):
            return
        # A prefix of a kind that is not known may stand before a line that is.
        line.skip(start := find_opening(line.text))
        self.other_lines += not (start and self._text(line))

    def _text(self, line: Line) -> bool:
        text = line.text
        if text.startswith(("data:", "error: {")):
            if self._program(line).server.read(line):
                return True
            body = text[5:].lstrip() if text[0] == "d" else f'{{"error":{text[6:]}}}'
            if opens_json(body):
                self._json(body, line)
            return True
        if opens_json(text):
            try:
                self._json(text, line)
            except Unreadable as reason:
                indented = Indented(line)
                if str(reason) != CUT or not indented.takes(line) or indented.complete:
                    raise
                self._indented = indented
            return True
        return self._message(line)

    def _message(self, line: Line) -> bool:
        program = self._program(line)
        for log in program.logs:
            if log.read(line):
                self.formats.add(log.name)
                return True
        if program.banner.read(line.text):
            return True
        started, version = start_of_program(line.text)
        if started:
            program.close()
            program.banner.restart(version or program.banner.facts.version)
            self._programs[line.process] = _Program(self._done, program.banner)
        return started

    def _json(self, text: str, line: Line) -> None:
        if text.startswith(f'{{"format":{FORMAT},'):
            try:  # By far the fastest way, and the usual case.
                return self._export(from_json(exact_bytes(text)))
            except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
                pass
        for value in values_in(text):
            self._value(value, line)

    def _value(self, value: Any, line: Line) -> None:
        fields = mapping(value)
        if "format" in fields and "capture" in fields:
            if fields["format"] != FORMAT:
                raise Unreadable("an export from a newer npast; upgrade to read it")
            try:
                self._export(from_parsed(fields))
            except msgspec.ValidationError as error:
                where = str(error).rpartition(" - at ")[2][:60] if " - at " in str(error) else ""
                raise Unreadable(
                    f"an exported record with a bad or missing value {where}"
                ) from None
        elif fields.get("type") == "log" and (message := string(fields.get("msg"))) is not None:
            first, *rest = message.removesuffix("\n").split("\n")
            stamp = str(natural(fields.get("time")))
            for text in [message.removesuffix("\n")] if "next token" in first else [first, *rest]:
                self._message(line.with_text(text.lstrip(), stamp))
        elif "level" in fields and (event := from_fields(fields)):
            seconds = natural(fields.get("timestamp"))
            self.formats.add(ServerLog.name)
            self._program(line).server.take(
                event, line.time_ns or (seconds and seconds * 10**9), ""
            )
        elif self._saved.read(value):
            self.formats.add(self._saved.name)
        else:
            self.other_lines += 1

    def _export(self, generation: Generation) -> None:
        self.formats.add(EXPORT)
        self._exported.append(generation)

    def _program(self, line: Line) -> _Program:
        if (program := self._programs.get(line.process)) is None:
            if len(self._programs) >= MAX_OPEN:
                self._programs.pop(next(iter(self._programs))).close()
            program = self._programs[line.process] = _Program(self._done)
        return program

    def _drop_indented(self) -> None:
        if self._indented:
            self._skip(CUT, self._indented.first.number, len(self._indented.texts))
            self._indented = None

    def _skip(self, reason: str, number: int, lines: int = 1) -> None:
        reason = reason if reason in self.skipped or len(self.skipped) < 20 else "other reasons"
        count, first = self.skipped.get(reason, (0, number))
        self.skipped[reason] = count + lines, first

    def _finished(self) -> Iterator[Generation]:
        for draft in self._done:
            generation = draft.generation
            generation.id = ""
            digest = hashlib.sha256(to_json(generation) + draft.mark.encode()).digest()[:16]
            # Requests that are alike in all that the log shows are still several.
            self._seen[digest] += 1
            name = hashlib.sha256(digest + b"%d" % self._seen[digest]).hexdigest()
            generation.id, generation.span_id, generation.trace_id = (
                name[:16],
                name[16:32],
                name[32:],
            )
            yield generation
        yield from self._exported
        self._done.clear()
        self._exported.clear()
