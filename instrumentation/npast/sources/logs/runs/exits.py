"""How shells, service managers and Go's programs say that a process has ended."""

import re

from npast.sources.logs.runs.draft import Exit

# By Linux's numbers, since a log may be read on another system.
_SIGNALS = dict(
    enumerate(
        "HUP INT QUIT ILL TRAP ABRT BUS FPE KILL USR1 SEGV USR2 PIPE ALRM TERM".split(),  # noqa: SIM905
        start=1,
    )
) | {24: "XCPU", 25: "XFSZ", 31: "SYS"}
_IN_WORDS = {
    "hangup": 1,
    "interrupt": 2,
    "illegal instruction": 4,
    "illegal hardware instruction": 4,
    "abort": 6,
    "bus error": 7,
    "floating point exception": 8,
    "killed": 9,
    "segmentation fault": 11,
    "terminated": 15,
}
_WINDOWS_CODES = {0xC0000005: 11, 0xC000001D: 4, 0xC0000409: 6, 0xC000013A: 2}
SIGNAL_WORDS = f"(?i:({'|'.join(_IN_WORDS)})(?:ed)?)"
_GO_STATUS = re.compile(rf"signal: {SIGNAL_WORDS}|exit status (0x[0-9a-f]{{1,8}}|\d{{1,10}})")


def by_signal(number: int) -> Exit:
    return Exit(signal=f"SIG{_SIGNALS[number]}" if number in _SIGNALS else f"signal {number}")


def by_words(words: str) -> Exit:
    return by_signal(_IN_WORDS[words.lower()])


def by_code(code: int) -> Exit:
    """A signal's number is negative to Python, and 128 higher to a shell or Docker."""
    number = _WINDOWS_CODES.get(code % 2**32) or (-code if code < 0 else code - 128)
    return by_signal(number) if number in _SIGNALS or -65 < code < 0 else Exit(code)


def in_go_error(text: str) -> Exit:
    if not (found := _GO_STATUS.search(text, 0, 1024)):
        return Exit()
    return by_words(found[1]) if found[1] else by_code(int(found[2], 16 if "x" in found[2] else 10))
