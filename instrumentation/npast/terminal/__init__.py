"""Generations as lines of text. `TerminalSink` prints them as they happen."""

from npast.terminal.sink import TerminalSink

__all__ = ["TerminalSink"]
