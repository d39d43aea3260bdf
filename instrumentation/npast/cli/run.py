"""`npast run`"""

import os
import sys
import threading
import time
from contextlib import ExitStack, closing
from dataclasses import replace
from functools import partial

import click
from click.core import ParameterSource

from npast.cli.flags import flag, listen_flags, probs_flag, recording_flags
from npast.errors import UserError
from npast.pipeline.options import Options
from npast.protocol.commands import engine_variables, without_secrets
from npast.web.listen import Listen, address_of
from npast.web.proxy.programs import is_portless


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
    if not (terminal or is_portless(words)):
        run_server(words, tap, replace(options, probs=probs), listen, upstream)
        return
    if upstream or not tap:
        raise UserError("a program without a port needs the tap, and has no --upstream")
    if not _was_given("console"):
        options = replace(options, console="off")
    from npast.assembly import build_recorder
    from npast.web.proxy.portless import run_portless

    with closing(build_recorder(options)) as recorder:
        code = run_portless(words, recorder)
    sys.exit(code)


def run_server(
    words: tuple[str, ...], tap: bool, options: Options, listen: Listen, url: str | None = None
) -> None:
    """Ends by exiting with the server's code."""
    from npast.sources.http.messages import Backend, ChildStarted
    from npast.sources.http.urls import refuse_own_address
    from npast.web.proxy.app import Relay
    from npast.web.proxy.child import await_end, child, exit_code, was_hung_up
    from npast.web.proxy.launch import open_tap, plan_launch
    from npast.web.proxy.output import Output
    from npast.web.proxy.server_tools import allows_open_tools, refuse_open_tools
    from npast.web.server import GRACE_SECONDS, Server, announce

    wanted, address = plan_launch(words, url, needs_port=not _was_given("port"))
    hosts = wanted.hosts if wanted.hosts and not _was_given("host") else (listen.host,)
    port = listen.port if _was_given("port") or wanted.port is None else wanted.port
    keys, names = listen.api_keys + wanted.api_keys, listen.allowed_hosts + hosts
    listen = replace(listen, port=port, api_keys=keys, allowed_hosts=names)
    listens = [replace(listen, host=host) for host in hosts]
    refuse_open_tools(words, listens)
    rings, variables = open_tap(options.top_k, swapped=bool(url)) if tap else ([], {})
    backend = Backend(
        address,
        key=next(iter(listen.api_keys if url else wanted.api_keys), None),
        prefix=wanted.prefix,
        cache_type=wanted.cache_type,
        is_child=True,
        may_swap=bool(url),
        rings=tuple((ring.file, ring.kept_file) for ring in rings),
    )

    with ExitStack() as stack:
        sockets = [stack.enter_context(each.bind()) for each in listens]
        refuse_own_address(address, address_of(sockets[0]))
        # A server with keys refuses requests in its own words.
        rules = {"checks_keys": not wanted.api_keys, "open_tools": allows_open_tools(words)}
        relay = stack.enter_context(closing(Relay(backend, options, listens[0], **rules)))
        server = Server(relay, relay.end_requests, own_signals=False, **wanted.tls)
        environment = wanted.environment | variables
        # llama-server stops answering and waits for its clients to hang up, so npast does that
        # for them. llama-swap takes up to 35 seconds to finish its requests.
        grace, limit = (None, 40) if url else (GRACE_SECONDS, 10)
        output, started_ns = Output(relay.printed), time.monotonic_ns()
        running = child(wanted.words, environment, partial(relay.stop, grace), limit, output)
        process = stack.enter_context(running)
        shown = without_secrets(words, keys), engine_variables(environment)
        relay.child_started(
            ChildStarted(started_ns, process.pid, *shown, without_secrets([os.getcwd()])[0])
        )

        def stop_with_child() -> None:
            ended = await_end(process, output)
            if was_hung_up(process):
                relay.stop()
            relay.child_ended(ended)
            server.should_exit = True

        threading.Thread(target=stop_with_child, daemon=True).start()
        for bound in sockets:
            announce(bound, secure=bool(wanted.tls))
        server.run(sockets)
    sys.exit(exit_code(process))


def _was_given(name: str) -> bool:
    return click.get_current_context().get_parameter_source(name) is not ParameterSource.DEFAULT
