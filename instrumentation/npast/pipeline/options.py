"""The settings that every way of running npast shares, and their defaults from the environment."""

import os
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, cast, get_args

import click
import platformdirs

from npast.errors import UserError
from npast.pipeline import health
from npast.pipeline.ages import keep_seconds
from npast.record import MAX_TOP_K

DEFAULT_TOP_K = 5
DEFAULT_STORE_MB = 1024
CONTENT_VARIABLE = "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT"

ConsoleMode = Literal["off", "summary", "tokens"]
SpanPrompt = Literal["full", "new", "none"]

# click's words for true and false, and the modes of the GenAI conventions.
_ON_SPANS = {"1", "true", "t", "yes", "y", "on", "span_only", "span_and_event"}
_CONTENT_ON = {*_ON_SPANS, "event_only"}
_CONTENT_OFF = {"0", "false", "f", "no", "n", "off", "none", "no_content"}


@dataclass(frozen=True, kw_only=True)
class Options:
    content: bool = True
    top_k: int = DEFAULT_TOP_K
    probs: bool = True  # Over HTTP, ask the server for probabilities.
    console: ConsoleMode = "off"
    span_prompt: SpanPrompt = "none"
    store: Path | None = None
    # `None` leaves the store's own limit as it is.
    store_mb: int | None = None
    keep_seconds: float | None = None
    lossless: bool = False  # Wait for a slow sink rather than drop: for files, never for requests.

    def __post_init__(self) -> None:
        if not 0 <= self.top_k <= MAX_TOP_K:
            raise UserError(f"top_k must be from 0 to {MAX_TOP_K}, not {self.top_k}")
        if self.store_mb is not None and self.store_mb < 1:
            raise UserError(f"the store's size must be at least 1 MB, not {self.store_mb}")


def default_store() -> Path:
    if named := os.environ.get("NPAST_DB"):
        return Path(named).expanduser()
    return platformdirs.user_data_path("npast") / "npast.db"


def default_content() -> bool:
    """Content is on, unless either variable turns it off."""
    standard, own = _allows_content(CONTENT_VARIABLE), _allows_content("NPAST_CONTENT")
    return standard and own


def _allows_content(variable: str) -> bool:
    text = os.environ.get(variable, "").strip()
    word = text.lower().replace("-", "_")
    if not word or word in _CONTENT_ON:
        return True
    if word not in _CONTENT_OFF:
        health.warn_once(variable, f"{variable}={text!r} is not true or false, so content is off")
    return False


def messages_are_wanted() -> bool:
    """Whether the conventions' variable asks for a request's content on its span."""
    return os.environ.get(CONTENT_VARIABLE, "").strip().lower().replace("-", "_") in _ON_SPANS


def default_span_prompt() -> SpanPrompt:
    """An endpoint is often inherited from the environment, so prompts go there only if asked."""
    extent = os.environ.get("NPAST_SPAN_PROMPT", "").strip().lower()
    extent = extent or ("full" if messages_are_wanted() else "none")
    if extent not in get_args(SpanPrompt):
        raise UserError(f"NPAST_SPAN_PROMPT must be full, new or none, not {extent!r}")
    return cast(SpanPrompt, extent)


def default_store_mb() -> int | None:
    return env_int("NPAST_DB_MAX_MB", 0) if os.environ.get("NPAST_DB_MAX_MB", "").strip() else None


def default_keep() -> float | None:
    text = os.environ.get("NPAST_KEEP", "").strip()
    return keep_seconds(text) if text else None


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
