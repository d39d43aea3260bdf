"""Make a provider's `force_flush` and `shutdown` wait for spans that npast has yet to end.

A span processor cannot do this: the application's own come before it, and would be shut down first.
"""

import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

SETTLE_SECONDS = 30  # As long as the SDK waits for a flush.


class Flushing:
    """`settle(seconds)` waits for those spans, and is false if time ran out."""

    def __init__(self, provider: Any, settle: Callable[[float], bool]) -> None:
        self._provider = provider
        self._settle = settle
        self._force_flush: Any = getattr(provider, "force_flush", None)
        self._shutdown: Any = getattr(provider, "shutdown", None)
        self._wrappers = {"force_flush": self._settled_flush, "shutdown": self._settled_shutdown}
        self._shadowed = dict(getattr(provider, "__dict__", {}))
        for name, wrapper in self._wrappers.items():
            if hasattr(provider, name):
                with suppress(AttributeError):  # It is frozen, or has slots.
                    setattr(provider, name, wrapper)

    def flush_provider(self) -> None:
        """Without waiting for npast."""
        if self._force_flush:
            self._force_flush()

    def close(self) -> None:
        for name, wrapper in self._wrappers.items():
            if getattr(self._provider, name, None) is not wrapper:  # Someone wrapped it in turn.
                continue
            if name in self._shadowed:
                setattr(self._provider, name, self._shadowed[name])
            else:
                delattr(self._provider, name)

    def _settled_flush(self, timeout_millis: int = SETTLE_SECONDS * 1000) -> Any:
        began = time.monotonic()
        settled = self._settle(timeout_millis / 1000)
        left = timeout_millis - int((time.monotonic() - began) * 1000)
        flushed = self._force_flush(max(left, 1))
        return settled and flushed

    def _settled_shutdown(self, *arguments: Any, **settings: Any) -> Any:
        self._settle(SETTLE_SECONDS)
        return self._shutdown(*arguments, **settings)
