"""Know a program by the first word of its command."""

from collections.abc import Sequence
from pathlib import PureWindowsPath


def program_name(word: str) -> str:
    """Without its folder or `.exe`, on any system."""
    return PureWindowsPath(word).name.lower().removesuffix(".exe")


def is_portless(words: Sequence[str]) -> bool:
    name = program_name(words[0])
    name = "-".join([name, *words[1:2]]) if name == "llama" else name
    return name in ("llama-cli", "llama-completion")
