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

_DIGITS = str.maketrans("123456789", "0" * 9)


class Line:
    """`text` is the message, and `raw` the whole line. `end` is empty if the file ends in it."""

    __slots__ = ("_prefix", "_stamp", "_start", "_time_ns", "end", "number", "raw", "text")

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

    def with_text(self, text: str, stamp: str) -> "Line":
        """Make a line for a message that this one holds wrapped, as in JSON."""
        line = Line(self.raw, self.end, self.number)
        line.text, line._stamp = text, stamp
        return line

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
    def process(self) -> tuple[str | None, ...]:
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
