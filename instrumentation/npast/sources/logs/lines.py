"""One line of a log, split from the prefixes of Docker, journald and the engine."""

import re
from datetime import datetime

# In the order in which they nest. All are optional, so every line matches.
PREFIX = re.compile(
    r"""
    (?:[ \t]*+>)*+[ \t]*+                                   # Quoted or indented
    (?:(?P<service>[A-Za-z][\w.-]*+)\ ++\|\ ?)?             # docker compose
    (?:\[(?P<pod>pod/[^\]]++)\]\ )?                         # kubectl
    (?:(?P<date>\d{4}-\d\d-\d\dT[\d:.]++(?:Z|[+-]\d\d:?\d\d))(?:\ std(?:out|err)\ F)?\ ?
      |[A-Z][a-z]{2}\ [\ \d]\d\ \d\d:\d\d:[\d.]++\ )?
    (?:(?<=\ )[\w.-]++\ (?P<unit>[\w.@-]++\[\d++\]):\ ?)?   # journald
    (?:\[\ ?(?P<port>\d{1,5})\]\ ?)?                        # llama-server's router
    (?P<own>                                                # The engine's own
      (?P<level>\[?\d{4}-\d\d-\d\d\ [\d:.]{8,12}\]?\ *+\[(?:DEBUG|INFO|WARN|ERROR)\]\ *+)?
      (?:\[(?P<epoch>\d{10})\]\ ?|\[\d\d:\d\d:\d\d\]\ |\d++\.\d\d\.\d{3}\.\d{3}\ (?:[DIWE]\b\ ?)?)?
      (?:[DIWE]\ (?=[a-z]{3}))?
    )[ \t]*+
    """,
    re.VERBOSE | re.ASCII,
)

# A date as Docker, Ollama or journald writes it. Only differences count, so its zone is left out.
_CLOCK = re.compile(
    r"(\d{4}[-/]\d\d[-/]\d\d|[A-Z][a-z]{2} [ \d]\d)[T -]+(\d\d):(\d\d):([\d.]{2,12})"
)
_MONTHS = "Jan Feb Mar Apr May Jun Jul Aug Sep Oct Nov Dec"
_UPTIME = re.compile(r"(\d{1,9})\.(\d\d)\.(\d{3})\.(\d{3}) ", re.ASCII)
_DIGITS = str.maketrans("123456789", "0" * 9)

Process = tuple[str | None, ...]  # Its service, pod, unit and port, where the prefixes name them.


class Line:
    """`text` is the message, and `raw` the whole line. `end` is empty if the file ends in it."""

    __slots__ = (
        "_is_clock",
        "_prefix",
        "_stamp",
        "_start",
        "_time_ns",
        "end",
        "number",
        "raw",
        "text",
    )

    def __init__(self, raw: str, end: str, number: int) -> None:
        prefix = PREFIX.match(raw)
        assert prefix is not None
        self.raw = raw
        self.end = end
        self.number = number
        self.text = raw[prefix.end() :]
        self._prefix = prefix
        self._start = prefix.start("own")
        self._stamp = ""
        self._time_ns: int | None = None
        self._is_clock = False

    def with_text(self, text: str, stamp: str) -> "Line":
        """Make a line for a message that this one holds wrapped, as in JSON."""
        line = Line(self.raw, self.end, self.number)
        line.text, line._stamp, line._time_ns = text, stamp, self._time_ns
        line._is_clock = self._is_clock
        return line

    def at(self, time_ns: int | None, is_clock: bool = False) -> "Line":
        """Set a time that is known from elsewhere. With `is_clock`, every line has such a time."""
        self._time_ns, self._is_clock = time_ns, is_clock
        return self

    def dated(self, seconds: int | None) -> None:
        """Set the message's own Unix time, which counts if its prefix has none."""
        self._time_ns = seconds * 10**9 if seconds else None

    @property
    def body(self) -> str:
        """The message with its leading white space, unless a prefix stands before that."""
        return self.raw[self._start :] if self.raw[: self._start].strip() else self.raw

    @property
    def has_engine_prefix(self) -> bool:
        """Whether the engine's own prefix shows that it began a message here."""
        return len(self._prefix["own"]) > 2

    @property
    def has_level(self) -> bool:
        """Whether it starts with a time and a level, as LM Studio's messages do."""
        return self._prefix["level"] is not None

    def skip(self, count: int) -> None:
        """Take the first `count` characters of the message as a prefix of an unknown kind."""
        self._start = len(self.raw) - len(self.text) + count
        self.text = self.text[count:]

    @property
    def process(self) -> Process:
        """Tells apart the programs that write to one log."""
        return self._prefix.group("service", "pod", "unit", "port")

    @property
    def stamp(self) -> str:
        """The time as it was logged, in any form. It tells identical requests apart."""
        return self._stamp or self._prefix["own"].strip(" DIWE") or self._prefix["date"] or ""

    @property
    def time_ns(self) -> int | None:
        """The Unix time, if the line has one with a date and a zone."""
        date, epoch = self._prefix.group("date", "epoch")
        if date is not None:
            return unix_ns(date)
        return int(epoch) * 10**9 if epoch and int(epoch) < 2**33 else self._time_ns

    @property
    def uptime_ms(self) -> float | None:
        """The time since its program's start, if llama.cpp has stamped the line with that."""
        if not (found := _UPTIME.search(self._prefix["own"])):
            return None
        minutes, seconds, ms, us = map(int, found.groups())
        return (minutes * 60 + seconds) * 1000 + ms + us / 1000

    @property
    def clock_ms(self) -> float | None:
        """A time to compare with that of the same program's other lines."""
        if not self._is_clock and (uptime_ms := self.uptime_ms) is not None:
            return uptime_ms
        if self._is_clock or not (found := _CLOCK.search(self.raw, 0, 120)):
            return self._time_ns and self._time_ns / 1e6
        day, hours, minutes, seconds = found.groups()
        if not day[0].isdigit():
            day = f"2000-{_MONTHS.find(day[:3]) // 4 + 1:02}-{int(day[3:]):02}"
        try:
            days = datetime.fromisoformat(day.replace("/", "-")).toordinal()
            return (((days * 24 + int(hours)) * 60 + int(minutes)) * 60 + float(seconds)) * 1000
        except ValueError:
            return None

    def continuing(self, head: "Line") -> str:
        """Give this line's text as more of `head`'s message, with its white space."""
        prefix = re.split(r"\d+\.\d\d\.\d{3}\.\d{3} ", head.raw[: head._start])[0]
        shape = self.raw[: len(prefix)].translate(_DIGITS).rstrip()
        return self.raw[len(prefix) :] if shape == prefix.translate(_DIGITS).rstrip() else self.raw


def unix_ns(date: str) -> int | None:
    """Convert an ISO date that has a zone to Unix time."""
    try:
        parsed = datetime.fromisoformat(date)
        seconds = parsed.timestamp() if parsed.tzinfo else 0
    except (ValueError, OverflowError):
        return None
    return round(seconds * 1e6) * 1000 if 0 < seconds < 2**33 else None


def exact_bytes(text: str) -> bytes:
    """Give the bytes that were in the file, also where they are not UTF-8."""
    return text.encode(errors="surrogateescape")


def valid_text(text: str, errors: str = "backslashreplace") -> str:
    """Replace the bytes that are not UTF-8, which a record cannot hold."""
    return exact_bytes(text).decode(errors=errors)
