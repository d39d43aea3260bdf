"""Where a message of any format begins."""

import re

from npast.sources.logs.formats import FORMATS
from npast.sources.logs.lines import PREFIX, Line

# The most common of the lines that no format takes.
_OTHERS = r"""(?:llama|llm|ggml|common|set|print|load)_\w++:\ | \{"\w++":"""


def _any_of(*patterns: str) -> re.Pattern[str]:
    return re.compile("|".join(filter(None, patterns)), re.VERBOSE | re.ASCII)


_DISTINCT_OPENING = _any_of(*(format.distinct_opening for format in FORMATS))
_OPENING = _any_of(*(format.opening for format in FORMATS), _DISTINCT_OPENING.pattern, _OTHERS)


def opens(line: Line) -> bool:
    """Whether the program itself began a message here, whatever Docker or journald did."""
    return line.has_engine_prefix or bool(_OPENING.match(line.text))


def opens_message(raw: str) -> bool:
    """Whether a row on the screen starts a line of a log, as opposed to going on with one."""
    prefix = PREFIX.match(raw)
    assert prefix is not None
    known = prefix.group("epoch", "date", "unit", "port", "pod")
    return bool(len(prefix["own"]) > 2 or any(known) or _OPENING.match(raw, prefix.end()))


def find_opening(text: str) -> int:
    """Find where a line of a log starts within this one; 0 if none does."""
    found = _DISTINCT_OPENING.search(text, 0, 300)
    return found.start() if found else 0
