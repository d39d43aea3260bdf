"""The settings that every way of running npast shares, and their defaults from the environment."""

import os
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, cast, get_args

import click
import platformdirs

from npast.errors import UserError
from npast.record import MAX_TOP_K

DEFAULT_TOP_K = 5
DEFAULT_STORE_MB = 1024
CONTENT_VARIABLE = "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT"

ConsoleMode = Literal["off", "summary", "tokens"]


@dataclass(frozen=True, kw_only=True)
class Options:
    content: bool = True
    top_k: int = DEFAULT_TOP_K
    console: ConsoleMode = "off"
    store: Path | None = None
    store_mb: int = DEFAULT_STORE_MB
    lossless: bool = False  # Wait for a slow sink rather than drop: for files, never for requests.

    def __post_init__(self) -> None:
        if not 0 <= self.top_k <= MAX_TOP_K:
            raise UserError(f"top_k must be from 0 to {MAX_TOP_K}, not {self.top_k}")
        if self.store_mb < 1:
            raise UserError(f"the store's size must be at least 1 MB, not {self.store_mb}")


def default_store() -> Path:
    if named := os.environ.get("NPAST_DB"):
        return Path(named).expanduser()
    return platformdirs.user_data_path("npast") / "npast.db"


def default_content() -> bool:
    """Content is on, unless either variable turns it off."""
    standard = os.environ.get(CONTENT_VARIABLE, "").strip().lower()
    return standard not in ("no_content", "false") and env_flag("NPAST_CONTENT", True)


def default_console() -> ConsoleMode:
    mode = os.environ.get("NPAST_CONSOLE", "").strip().lower()
    if mode in get_args(ConsoleMode):
        return cast(ConsoleMode, mode)
    return "tokens" if env_flag("NPAST_CONSOLE", False) else "off"


def env_flag(name: str, default: bool) -> bool:
    return bool(_from_env(name, click.BOOL, default))


def env_int(name: str, default: int) -> int:
    return _from_env(name, click.INT, default)


def _from_env(name: str, kind: Callable[[str], int], default: int) -> int:
    if not (text := os.environ.get(name, "").strip()):
        return default
    try:
        return kind(text)
    except click.BadParameter as error:
        raise UserError(f"{name}: {error.message}") from None
