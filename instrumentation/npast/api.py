"""The public functions, and the hook for `opentelemetry-instrument`."""

import atexit
import os
import sys
from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any

from npast.errors import need_extra
from npast.pipeline import options as defaults
from npast.pipeline.ages import moment_ns
from npast.pipeline.options import Options, env_flag, env_int
from npast.processes.messages import RECORDER_VARIABLE
from npast.record import Generation

if TYPE_CHECKING:
    from opentelemetry.trace import TracerProvider
    from prometheus_client import CollectorRegistry

    from npast.pipeline.recorder import Recorder

_recorder: "Recorder | None" = None


def instrument(
    *,
    console: bool | None = None,
    store: bool | str | os.PathLike[str] | None = None,
    content: bool | None = None,
    top_k: int | None = None,
    tracer_provider: "TracerProvider | None" = None,
    registry: "CollectorRegistry | None" = None,
) -> None:
    """Trace every `llama_cpp.Llama`, made before or after. A second call replaces the first.

    An argument that is left out comes from its `NPAST_*` variable, or else has its default.

    Args:
        console: Print each token to standard output. Off by default.
        store: Keep generations: `True` for the default store, or a path. Off by default.
        content: `False` keeps text and ids out of every sink. `True` does not overrule a
            variable that turns content off.
        top_k: Alternatives to record for each token, from 0 to 100; 5 by default.
        tracer_provider: By default the global one. While there is none, npast exports spans
            itself, as the `OTEL_*` variables say.
        registry: By default prometheus_client's global one.
    """
    global _recorder
    if RECORDER_VARIABLE in os.environ:  # A start-up hook runs in the recorder process too.
        return
    need_extra("llama", "llama_cpp", error=ImportError)
    from prometheus_client import REGISTRY

    from npast.sources.python import patches

    if store is None:
        store = env_flag("NPAST_STORE", False)
    options = Options(
        content=content is not False and defaults.default_content(),
        top_k=env_int("NPAST_TOP_K", defaults.DEFAULT_TOP_K) if top_k is None else top_k,
        console=defaults.default_console() if console is None else "tokens" if console else "off",
        span_prompt=defaults.default_span_prompt(),
        store=defaults.default_store() if store is True else Path(store) if store else None,
        store_mb=defaults.default_store_mb(),
        keep_seconds=defaults.default_keep(),
    )
    uninstrument()
    _recorder = _start_recorder(options, registry or REGISTRY, tracer_provider)
    patches.patch(_recorder)
    atexit.register(uninstrument)


def _start_recorder(
    options: Options, registry: "CollectorRegistry", provider: "TracerProvider | None"
) -> "Recorder":
    """A frozen program, or one that embeds Python, has no interpreter for a recorder process."""
    from npast.processes.remote import remote_recorder
    from npast.processes.supervisor import CannotStart, Supervisor

    if sys.executable and not getattr(sys, "frozen", False):
        with suppress(CannotStart):
            return remote_recorder(Supervisor(options), options, registry, provider)
    from npast.assembly import build_recorder

    return build_recorder(options, registry, provider)


def uninstrument() -> None:
    """Undo `instrument`, end open streams as cancelled, and flush. It also runs at exit."""
    global _recorder
    recorder, _recorder = _recorder, None
    if recorder is not None:
        from npast.sources.python import patches

        atexit.unregister(uninstrument)
        patches.unpatch()
        recorder.close()


def generations(
    *,
    since: str | datetime | timedelta | None = None,
    search: str | None = None,
    db: str | os.PathLike[str] | None = None,
) -> Iterator[Generation]:
    """The stored generations that are over, oldest first, this process's latest included.

    Args:
        since: Only those that began from then on: an age such as `"2h"`, or a time.
        search: Only those with this text in the prompt or the answer, in any letter case.
        db: The store's file. By default `NPAST_DB`, or else the one in your data folder.
    """
    from npast.pipeline.redact import shareable
    from npast.store import Store

    if isinstance(since, timedelta):
        since = datetime.now(UTC) - since
    since_ns = None if since is None else moment_ns(str(since))
    if db is not None and not Path(db).expanduser().exists():
        raise FileNotFoundError(f"there is no store at {db}")
    if _recorder is not None:
        _recorder.pipeline.flush(timeout=10)
    store = Store(defaults.default_store() if db is None else Path(db))
    return map(shareable, store.generations(since_ns, search=search))


class Instrumentor:
    """What `opentelemetry-instrument` loads into every program, with or without the engine."""

    def instrumentation_dependencies(self) -> tuple[str, ...]:
        return ()

    def instrument(self, **settings: Any) -> None:
        if find_spec("llama_cpp"):
            instrument(tracer_provider=settings.get("tracer_provider"))

    def uninstrument(self, **_: Any) -> None:
        uninstrument()
