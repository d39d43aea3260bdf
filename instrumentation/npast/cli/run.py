"""`npast run`"""

import sys
import threading
from contextlib import ExitStack, closing
from dataclasses import replace
from functools import partial

import click
from click.core import ParameterSource

from npast.cli.flags import flag, listen_flags, probs_flag, recording_flags
from npast.errors import UserError
from npast.pipeline.options import Options
from npast.web.listen import Listen, address_of


@click.command("run", context_settings={"allow_interspersed_args": False})
@click.argument("words", metavar="-- COMMAND ARGS...", nargs=-1, required=True)
@flag("--tap/--no-tap", default=True, help="Without the tap, capture is as under `proxy`.")
@flag("--upstream", metavar="URL", help="Where a script or a swapper listens; it is run as it is.")
@flag("--terminal", is_flag=True, help="The command has no port, as a script around llama-cli.")
@probs_flag
@listen_flags(port=8080)
@recording_flags()
def command(
    words: tuple[str, ...],
    tap: bool,
    upstream: str | None,
    terminal: bool,
    probs: bool,
    options: Options,
    listen: Listen,
) -> None:
    """Start llama-server, llama-cli, llama-completion or `ollama serve`, and trace every token.

    A server's own address and keys keep their meaning: clients need no change.
    """
    from npast.assembly import build_recorder
    from npast.web.proxy.portless import is_portless, run_portless

    if not (terminal or is_portless(words)):
        run_server(words, tap, replace(options, probs=probs), listen, upstream)
        return
    if upstream or not tap:
        raise UserError("a program without a port needs the tap, and has no --upstream")
    if not _was_given("console"):
        options = replace(options, console="off")
    with closing(build_recorder(options)) as recorder:
        code = run_portless(words, recorder)
    sys.exit(code)


def run_server(
    words: tuple[str, ...], tap: bool, options: Options, listen: Listen, url: str | None = None
) -> None:
    """Ends by exiting with the server's code."""
    from npast.assembly import build_recorder
    from npast.sources.http.upstream import Upstream, refuse_own_address
    from npast.web.proxy.app import Proxy
    from npast.web.proxy.child import child, exit_code, was_hung_up
    from npast.web.proxy.launch import plan_launch
    from npast.web.proxy.server_tools import allows_open_tools, refuse_open_tools
    from npast.web.proxy.tapped import TappedProxy, open_tap
    from npast.web.routes import server_registry
    from npast.web.server import GRACE_SECONDS, Server, announce

    wanted, address = plan_launch(words, url, needs_port=not _was_given("port"))
    hosts = wanted.hosts if wanted.hosts and not _was_given("host") else (listen.host,)
    port = listen.port if _was_given("port") or wanted.port is None else wanted.port
    guard = not wanted.api_keys  # A server with keys refuses requests in its own words.
    keys, names = listen.api_keys + wanted.api_keys, listen.allowed_hosts + hosts
    listen = replace(listen, port=port, api_keys=keys, allowed_hosts=names)
    listens = [replace(listen, host=host) for host in hosts]
    refuse_open_tools(words, listens)
    rings, variables = open_tap(options.top_k, swapped=bool(url)) if tap else ([], {})
    registry = server_registry()

    with ExitStack() as stack:
        sockets = [stack.enter_context(each.bind()) for each in listens]
        refuse_own_address(address, address_of(sockets[0]))
        recorder = stack.enter_context(closing(build_recorder(options, registry)))
        key = next(iter(listen.api_keys if url else wanted.api_keys), None)
        upstream = Upstream(address, key, wanted.prefix)
        upstream.may_swap = bool(url)
        upstream.cache_type = wanted.cache_type
        parts = upstream, recorder, registry, options, listens[0], guard
        proxy = TappedProxy(rings, *parts) if rings else Proxy(*parts)
        proxy.owns_engine, proxy.stands_in = True, not url
        proxy.open_tools = allows_open_tools(words)
        server = Server(proxy, proxy.end_requests, own_signals=False, **wanted.tls)
        environment = wanted.environment | variables
        # llama-server stops answering and waits for its clients to hang up, so npast does that
        # for them. llama-swap takes up to 35 seconds to finish its requests.
        grace, limit = (None, 40) if url else (GRACE_SECONDS, 10)
        running = child(wanted.words, environment, partial(proxy.stop, grace), limit)
        process = stack.enter_context(running)

        def stop_with_child() -> None:
            process.wait()
            if was_hung_up(process):
                proxy.stop()
            proxy.engine_ended()
            server.should_exit = True

        threading.Thread(target=stop_with_child, daemon=True).start()
        for bound in sockets:
            announce(bound, secure=bool(wanted.tls))
        server.run(sockets)
    sys.exit(exit_code(process))


def _was_given(name: str) -> bool:
    return click.get_current_context().get_parameter_source(name) is not ParameterSource.DEFAULT
