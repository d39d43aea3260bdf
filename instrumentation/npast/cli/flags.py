"""Flags that several commands share. Each also reads an `NPAST_*` variable."""

import functools
from collections.abc import Callable
from ipaddress import IPv4Network, IPv6Network, ip_network
from pathlib import Path
from typing import Any, get_args

import click

from npast.pipeline import options as defaults
from npast.pipeline.ages import keep_seconds
from npast.pipeline.options import ConsoleMode, Options, SpanPrompt
from npast.record import MAX_TOP_K
from npast.web.listen import Listen

Command = Callable[..., Any]


def flag(name: str, *names: str, **settings: Any) -> Callable[[Command], Command]:
    """A click option whose variable follows from its name: `--top-k` reads `NPAST_TOP_K`."""
    variable = "NPAST_" + name.split("/")[0].removeprefix("--").replace("-", "_").upper()
    return click.option(name, *names, envvar=variable, show_envvar=True, **settings)


def _network(text: str) -> IPv4Network | IPv6Network:
    return ip_network(text, strict=False)


db_flag = flag(
    "--db",
    type=click.Path(dir_okay=False, path_type=Path),
    default=defaults.default_store,
    show_default="in your data folder",
    callback=lambda _context, _parameter, path: path.expanduser(),
    help="The store's file.",
)

probs_flag = flag(
    "--probs/--no-probs",
    default=True,
    help="Over HTTP, ask the server for probabilities, which slows it.",
)

span_prompt_flag = flag(
    "--span-prompt",
    type=click.Choice(get_args(SpanPrompt), case_sensitive=False),
    default=defaults.default_span_prompt,
    show_default="none",
    help="How much of a prompt its span carries; `new` leaves out the cached part.",
)


def recording_flags(console: ConsoleMode = "summary") -> Callable[[Command], Command]:
    """Add the flags that say what is recorded and where, passed on as `options: Options`."""

    def decorate(command: Command) -> Command:
        @flag(
            "--top-k",
            type=click.IntRange(0, MAX_TOP_K),
            default=defaults.DEFAULT_TOP_K,
            help="Alternatives to record for each token.",
        )
        # Not a `flag`: `default_content` reads its variable, which `--content` cannot overrule.
        @click.option(
            "--content/--no-content",
            default=None,
            help="Record text and ids (the default).  [env var: NPAST_CONTENT]",
        )
        @span_prompt_flag
        @flag(
            "--console",
            type=click.Choice(["off", "summary", "tokens"], case_sensitive=False),
            default=console,
            help="What to print of each generation.",
        )
        @flag("--store/--no-store", default=True, help="Keep generations in the store.")
        @db_flag
        @flag(
            "--db-max-mb",
            type=click.IntRange(min=1),
            help="Change the store's size, which it then keeps; the oldest generations make room. "
            f"A new store has {defaults.DEFAULT_STORE_MB}.",
        )
        @flag(
            "--keep",
            metavar="AGE",
            help="Change how long the store keeps a generation, such as 7d or `forever`.",
        )
        @functools.wraps(command)
        def with_options(
            top_k: int,
            content: bool | None,
            span_prompt: SpanPrompt,
            console: ConsoleMode,
            store: bool,
            db: Path,
            db_max_mb: int | None,
            keep: str | None,
            **others: Any,
        ) -> Any:
            options = Options(
                content=content is not False and defaults.default_content(),
                top_k=top_k,
                span_prompt=span_prompt,
                console=console,
                store=db if store else None,
                store_mb=db_max_mb,
                keep_seconds=None if keep is None else keep_seconds(keep),
            )
            return command(options=options, **others)

        return with_options

    return decorate


def listen_flags(port: int) -> Callable[[Command], Command]:
    """Add the flags of a command that serves HTTP, passed on as `listen: Listen`."""

    def decorate(command: Command) -> Command:
        @flag("--host", default="127.0.0.1", help="The address to listen on.")
        @flag("--port", type=click.IntRange(0, 65535), default=port, help="0 picks a free one.")
        @flag("--api-key", multiple=True, help="Require this key for all that reveals content.")
        @flag("--allow-host", multiple=True, help="Another host name that may open the viewer.")
        @flag(
            "--allow-from",
            metavar="NETWORK",
            type=_network,
            multiple=True,
            help="Addresses that may use the viewer without a key, as this machine does.",
        )
        @flag("--jaeger-url", help="Jaeger's web address, for the viewer's links.")
        @functools.wraps(command)
        def with_listen(
            host: str,
            port: int,
            api_key: tuple[str, ...],
            allow_host: tuple[str, ...],
            allow_from: tuple[IPv4Network | IPv6Network, ...],
            jaeger_url: str | None,
            **others: Any,
        ) -> Any:
            listen = Listen(
                host=host,
                port=port,
                api_keys=api_key,
                allowed_hosts=allow_host,
                allowed_networks=allow_from,
                jaeger_url=jaeger_url,
            )
            return command(listen=listen, **others)

        return with_listen

    return decorate
