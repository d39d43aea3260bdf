"""`npast run`"""

import sys
import threading
from contextlib import closing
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
    from npast.web.proxy.command_line import read_command
    from npast.web.proxy.tapped import TappedProxy, open_tap
    from npast.web.routes import server_registry
    from npast.web.server import Server, announce

    wanted, context = read_command(words), click.get_current_context()
    for name, value in (("host", wanted.host), ("port", wanted.port)):
        if value is not None and context.get_parameter_source(name) is ParameterSource.DEFAULT:
            listen = replace(listen, **{name: value})  # type: ignore[arg-type]
    guard = not wanted.api_keys  # A server with keys refuses requests in its own words.
    listen = replace(listen, api_keys=listen.api_keys + wanted.api_keys)
    ring, variables = open_tap(options.top_k) if tap else (None, {})
    registry = server_registry()

    with listen.bind() as bound, closing(build_recorder(options, registry)) as recorder:
        port = private_port()
        key = next(iter(wanted.api_keys), None)
        upstream = Upstream(parse_url(f"127.0.0.1:{port}"), key, wanted.prefix)
        parts = upstream, recorder, registry, options, listen, guard
        proxy = TappedProxy(ring, *parts) if ring else Proxy(*parts)
        proxy.engine_stopped = False
        server = Server(proxy.app, end_requests=None, own_signals=False, **wanted.tls)
        line = [*wanted.words, "--host", "127.0.0.1", "--port", str(port)]
        with child(line, wanted.environment | variables) as process:

            def stop_with_child() -> None:
                process.wait()
                proxy.engine_stopped = server.should_exit = True

            threading.Thread(target=stop_with_child, daemon=True).start()
            announce(bound, secure=bool(wanted.tls))
            server.run([bound])
    sys.exit(exit_code(process))
