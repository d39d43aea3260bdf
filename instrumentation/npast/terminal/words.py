"""Values as short strings that are safe to print: nothing here can act on a terminal."""

import re
from datetime import datetime

from npast.record import Generation, Piece, Prompt, Token

_NAMED = {"\n": r"\n", "\r": r"\r", "\t": r"\t"}
_BEYOND_ASCII = re.compile(r"[^ -~]")
_HEXADECIMAL = re.compile(r"[0-9a-f]+")


def escape(text: str, keep: str = "") -> str:
    """Spell out controls, and what else is invisible or reorders text, unless it is in `keep`."""
    if text.isprintable():
        return text
    return _BEYOND_ASCII.sub(lambda at: at[0] if at[0] in keep else _escaped(at[0]), text)


def _escaped(character: str) -> str:
    if character.isprintable():
        return character
    code = ord(character)
    # \xNN always means one byte: an ASCII control, or one that is not valid UTF-8.
    if code < 0x80 or 0xDC80 <= code <= 0xDCFF:
        return _NAMED.get(character) or f"\\x{code & 0xFF:02x}"
    return f"\\u{code:04x}" if code <= 0xFFFF else f"\\U{code:08x}"


def quote(text: str) -> str:
    """Quote text so that its spaces show, with backslashes doubled so that escapes stand out."""
    text = escape(text.replace("\\", "\\\\"))
    if "'" in text and '"' not in text:
        return f'"{text}"'
    return "'" + text.replace("'", "\\'") + "'"


def label(piece: Piece) -> str:
    """Return a piece's text, in quotes unless it is a special token, or "" with content off."""
    if piece.text is None and not piece.hex:
        if isinstance(piece, Token) and piece.merged_text:
            return "…" + quote(piece.merged_text)
        return "" if piece.id is None else f"[{piece.id}]"
    text = piece.data.decode(errors="surrogateescape") if piece.hex else piece.text or ""
    return escape(text) if piece.special and text else quote(text)


def percent(prob: float | None) -> str:
    """Format a probability so that rounding never makes it look certain or impossible."""
    if prob is None:
        return ""
    if 0 < prob < 0.0005:
        return "<0.1%"
    if 0.9995 <= prob < 1:
        return ">99.9%"
    return f"{prob:.1%}"


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def duration(milliseconds: float) -> str:
    if milliseconds >= 100_000:
        minutes = milliseconds / 60_000
        return f"{minutes:.1f} min" if minutes < 100 else f"{minutes / 60:.1f} h"
    if milliseconds >= 1000:
        return f"{milliseconds / 1000:,.2f} s"
    return f"{milliseconds:.{0 if milliseconds >= 10 else 1}f} ms"


def moment(time_ns: int | None, pattern: str = "%Y-%m-%d %H:%M:%S") -> str:
    """Format as local time. Return "" for a time that is unknown or out of range."""
    if not time_ns or not 0 < time_ns < 2**63:
        return ""
    return datetime.fromtimestamp(time_ns // 10**9).strftime(pattern)


def short_id(id: str) -> str:
    """Return enough of an id for the commands to find it."""
    return id[:8] if _HEXADECIMAL.fullmatch(id) else escape(id)


def ending(generation: Generation) -> str:
    """Say how it ended, such as "ok (end token)" or "rejected (ValueError)"."""
    error = generation.error
    why = error.type if error else generation.stop_cause or generation.finish_reason or ""
    why = escape(why) if error else why.replace("_", " ")
    return f"{generation.outcome} ({why})" if why else generation.outcome


def progress(prompt: Prompt) -> str:
    """Say how far the engine has got in a prompt, or nothing once it is through."""
    if prompt.processed is None:
        return ""
    whole = "" if prompt.count is None else f" of {prompt.count:,}"
    return f"{prompt.processed:,}{whole} prompt tokens processed"


def value(setting: object) -> str:
    """Format a setting, without the noise of single precision."""
    if isinstance(setting, tuple):
        return "[" + ", ".join(quote(str(part)) for part in setting) + "]"
    if isinstance(setting, bool):
        return str(setting).lower()
    return f"{setting:g}" if isinstance(setting, float) else escape(str(setting))
