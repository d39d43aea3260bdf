"""How to start a server so that npast can stand in front of it."""

import os
from dataclasses import replace

from yarl import URL

from npast.sources.http.urls import parse_url
from npast.sources.tap.ring import (
    COPY_REQUESTS,
    NoTap,
    Ring,
    open_rings,
    say_over_http,
    tap_environment,
)
from npast.web.proxy.child import private_port
from npast.web.proxy.command_line import ServerCommand, default_port, read_command
from npast.web.proxy.ollama import is_ollama_serve, wanted_address


def plan_launch(
    words: tuple[str, ...], url: str | None, needs_port: bool
) -> tuple[ServerCommand, URL]:
    """The command to run, with the address that it would have had, and where it will listen."""
    as_given = ServerCommand(words=list(words), environment=dict(os.environ))
    if url:
        return as_given, parse_url(url)
    private = private_port()
    address = parse_url(f"127.0.0.1:{private}")
    if is_ollama_serve(words):
        host, port = wanted_address()
        environment = as_given.environment | {"OLLAMA_HOST": f"127.0.0.1:{private}"}
        return replace(as_given, environment=environment, hosts=(host,), port=port), address
    wanted = read_command(words)
    if wanted.port is None and needs_port:
        wanted = replace(wanted, port=default_port(words))
    line = [*wanted.words, "--host", "127.0.0.1", "--port", str(private)]
    return replace(wanted, words=line), address


def open_tap(top_k: int, swapped: bool) -> tuple[list[Ring], dict[str, str]]:
    """The rings, and the variables that put the tap into servers; or neither, having said why."""
    try:
        rings = open_rings()
    except NoTap as reason:
        say_over_http(str(reason))
        return [], {}
    return rings, tap_environment(rings, top_k) | (COPY_REQUESTS if swapped else {})
