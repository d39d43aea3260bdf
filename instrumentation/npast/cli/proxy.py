"""`npast proxy`"""

from contextlib import closing
from dataclasses import replace

import click

from npast.cli.flags import listen_flags, probs_flag, recording_flags
from npast.pipeline.options import Options
from npast.web.listen import Listen, address_of

# docs/performance.md has the measurement.
_COST_OF_PROBS = (
    "The proxy asks the server for probabilities. That adds some milliseconds to each token, and "
    "made a fast model 2.4 times slower. --no-probs asks for none, and `npast run` needs none."
)


@click.command("proxy")
@click.argument("url", envvar="NPAST_URL")
@probs_flag
@listen_flags(port=8081)
@recording_flags()
def command(url: str, probs: bool, options: Options, listen: Listen) -> None:
    """Trace a llama-server or an Ollama that is already running, from its HTTP responses.

    Point clients at this proxy in place of URL. `npast run` sees more, and costs less.
    """
    from npast.sources.http.messages import Backend
    from npast.sources.http.urls import parse_url, refuse_own_address
    from npast.web.proxy.app import Relay
    from npast.web.server import Server, announce

    backend = Backend(parse_url(url), next(iter(listen.api_keys), None))
    with listen.bind() as bound:
        refuse_own_address(backend.url, address_of(bound))
        with closing(Relay(backend, replace(options, probs=probs), listen)) as relay:
            announce(bound)
            if probs:
                click.echo(_COST_OF_PROBS, err=True)
            Server(relay, relay.end_requests).run([bound])
