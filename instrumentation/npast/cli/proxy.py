"""`npast proxy`"""

from contextlib import closing

import click

from npast.cli.flags import listen_flags, recording_flags
from npast.pipeline.options import Options
from npast.web.listen import Listen, address_of


@click.command("proxy")
@click.argument("url", envvar="NPAST_URL")
@listen_flags(port=8081)
@recording_flags()
def command(url: str, options: Options, listen: Listen) -> None:
    """Trace a llama-server or an Ollama that is already running, from its HTTP responses.

    Point clients at this proxy in place of URL. `npast run` sees more, and costs less.
    """
    from npast.assembly import build_recorder
    from npast.sources.http.upstream import Upstream, parse_url, refuse_own_address
    from npast.web.proxy.app import Proxy
    from npast.web.routes import server_registry
    from npast.web.server import Server, announce

    upstream = Upstream(parse_url(url), next(iter(listen.api_keys), None))
    registry = server_registry()
    with listen.bind() as bound, closing(build_recorder(options, registry)) as recorder:
        refuse_own_address(upstream.url, address_of(bound))
        announce(bound)
        Server(Proxy(upstream, recorder, registry, options, listen)).run([bound])
