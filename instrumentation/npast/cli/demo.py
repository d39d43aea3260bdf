"""`npast demo`"""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from urllib.parse import urlsplit

import click
from click.core import ParameterSource

from npast.cli.flags import flag, listen_flags, recording_flags
from npast.pipeline.options import Options
from npast.web.listen import Listen, address_of


def _print_model(context: click.Context, _parameter: click.Parameter, wanted: bool) -> None:
    if wanted:
        from npast.demo.model import demo_model

        click.echo(demo_model())
        context.exit()


@click.command("demo")
@click.option(
    "--print-model",
    is_flag=True,
    callback=_print_model,
    expose_value=False,
    help="Only get the model, and print its path.",
)
@click.option("--once", is_flag=True, help="Exit after the requests.")
@flag("--threads", type=click.IntRange(1, 512), help="CPU threads; by default half of the cores.")
@listen_flags(port=8000)
@recording_flags(console="tokens")
def command(once: bool, threads: int | None, options: Options, listen: Listen) -> None:
    """Get a small model, serve it, and show the tokens of a few requests."""
    from npast.demo.tour import send_requests
    from npast.web.serve.running import serving

    if once and click.get_current_context().get_parameter_source("port") is ParameterSource.DEFAULT:
        listen = replace(listen, port=0)
    settings = {"n_ctx": 4096, "n_gpu_layers": -1, "n_threads": threads, "n_threads_batch": threads}
    with serving("demo", options, listen, 256, **settings) as (server, bound, recorder):
        address = address_of(bound)

        def tour() -> None:
            try:
                send_requests(
                    urlsplit(address).hostname or "", bound.getsockname()[1], listen.api_keys
                )
            except Exception:
                interrupted, server.should_exit = server.should_exit, True
                if not interrupted:
                    raise
            recorder.flush(10)
            server.should_exit |= once
            if not server.should_exit:
                click.echo(
                    f"npast: read them in the viewer, at {address}/npast/\n"
                    f"npast: an OpenAI client can use {address}/v1. Ctrl-C stops.",
                    err=True,
                )

        with ThreadPoolExecutor(1) as thread:
            toured = thread.submit(tour)
            server.run([bound])
        toured.result()
