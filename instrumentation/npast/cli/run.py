"""`npast run`"""

import sys
import threading
from contextlib import ExitStack, closing
from dataclasses import replace

import click
from click.core import ParameterSource

from npast.cli.flags import flag, listen_flags, recording_flags
from npast.pipeline.options import Options
from npast.web.listen import Listen


@click.command("run", context_settings={"allow_interspersed_args": False})
@click.argument("words", metavar="-- llama-server ARGS...", nargs=-1, required=True)
@flag("--tap/--no-tap", default=True, help="Without the tap, capture is as under `proxy`.")
@listen_flags(port=8080)
@recording_flags()
def command(words: tuple[str, ...], tap: bool, options: Options, listen: Listen) -> None:
    """Start your own llama-server, and trace every token from inside the engine.

    Its --host, --port and --api-key keep their meaning: clients need no change.
    """
    run_server(words, tap, options, listen)


def run_server(words: tuple[str, ...], tap: bool, options: Options, listen: Listen) -> None:
    """Ends by exiting with the server's code."""
    from npast.assembly import build_recorder
    from npast.sources.http.upstream import Upstream, parse_url
    from npast.web.proxy.app import Proxy
    from npast.web.proxy.child import child, exit_code, private_port
    from npast.web.proxy.command_line import default_port, read_command
    from npast.web.proxy.server_tools import allows_open_tools, refuse_open_tools
    from npast.web.proxy.tapped import TappedProxy, open_tap
    from npast.web.routes import server_registry
    from npast.web.server import Server, announce

    wanted = read_command(words)
    hosts = wanted.hosts if wanted.hosts and not _was_given("host") else (listen.host,)
    port = listen.port
    if not _was_given("port"):
        port = default_port(words) or port if wanted.port is None else wanted.port
    guard = not wanted.api_keys  # A server with keys refuses requests in its own words.
    keys, names = listen.api_keys + wanted.api_keys, listen.allowed_hosts + hosts
    listen = replace(listen, port=port, api_keys=keys, allowed_hosts=names)
    listens = [replace(listen, host=host) for host in hosts]
    refuse_open_tools(words, listens)
    ring, variables = open_tap(options.top_k) if tap else (None, {})
    registry = server_registry()

    with ExitStack() as stack:
        sockets = [stack.enter_context(each.bind()) for each in listens]
        recorder = stack.enter_context(closing(build_recorder(options, registry)))
        private = private_port()
        key = next(iter(wanted.api_keys), None)
        upstream = Upstream(parse_url(f"127.0.0.1:{private}"), key, wanted.prefix)
        parts = upstream, recorder, registry, options, listens[0], guard
        proxy = TappedProxy(ring, *parts) if ring else Proxy(*parts)
        proxy.owns_engine, proxy.open_tools = True, allows_open_tools(words)
        server = Server(proxy.app, end_requests=None, own_signals=False, **wanted.tls)
        line = [*wanted.words, "--host", "127.0.0.1", "--port", str(private)]
        process = stack.enter_context(child(line, wanted.environment | variables, proxy.stop))

        def stop_with_child() -> None:
            process.wait()
            proxy.engine_ended()
            server.should_exit = True

        threading.Thread(target=stop_with_child, daemon=True).start()
        for bound in sockets:
            announce(bound, secure=bool(wanted.tls))
        server.run(sockets)
    sys.exit(exit_code(process))


def _was_given(name: str) -> bool:
    return click.get_current_context().get_parameter_source(name) is not ParameterSource.DEFAULT
