"""Know a program by the first word of its command."""

from pathlib import PureWindowsPath


def program_name(word: str) -> str:
    """Without its folder or `.exe`, on any system."""
    return PureWindowsPath(word).name.lower().removesuffix(".exe")
