"""What a log may hold. Each limit is far above real use, and bounds the memory of a reader."""

MAX_LINE = 64 * 2**20  # Characters in a line, or in a JSON value that spans lines.
MAX_TOKENS = 1_000_000  # In one generation.
MAX_OPEN = 1024  # Generations in progress at once, and programs that write to one log.

TOO_LONG = f"longer than the limit of {MAX_LINE // 2**20} MiB"


class Unreadable(Exception):
    """A line that belongs to a known format, but cannot be used. The message says why, in words
    that follow "skipped 3 lines: ", and never quotes the line."""
