"""`npast demo`"""

import shlex
import shutil
import time
from contextlib import suppress
from dataclasses import replace
from functools import partial
from importlib.util import find_spec

import click
from click.core import ParameterSource

from npast.cli.flags import flag, listen_flags, recording_flags
from npast.cli.run import run_server
from npast.cli.show import print_conversation
from npast.demo.model import demo_model
from npast.demo.tour import Tour
from npast.errors import UserError
from npast.pipeline.options import Options
from npast.store import NotFound, Store, StoreError
from npast.web.listen import Listen, address_of

_CONTEXT = 4096
_STORING_SECONDS, _POLL_SECONDS = 5, 0.05


def _print_model(context: click.Context, _parameter: click.Parameter, wanted: bool) -> None:
    if wanted:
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
@flag("--threads", type=click.IntRange(1, 512), help="CPU threads; by default the engine chooses.")
@listen_flags(port=8000)
@recording_flags(console="tokens")
def command(once: bool, threads: int | None, options: Options, listen: Listen) -> None:
    """Get a small model, serve it, and show the tokens of a few requests and of an agent.

    The engine is the llama-server on the PATH, or else llama-cpp-python.
    """
    if once and click.get_current_context().get_parameter_source("port") is ParameterSource.DEFAULT:
        listen = replace(listen, port=0)
    program = shutil.which("llama-server")
    if not program and not find_spec("llama_cpp"):
        raise UserError(
            "the demo needs an engine. Put llama-server on the PATH, as `conda install -c "
            "conda-forge llama.cpp` does, or run `pip install '.[llama]'` in npast's folder."
        )
    with listen.bind() as probe:  # The requests must not go to another program that has the port.
        address, listen = address_of(probe), replace(listen, port=probe.getsockname()[1])
    model = str(demo_model())
    tour = Tour(address, listen.api_keys, partial(_sum_up, options), then_stop=once)
    tour.start()
    try:
        if program:
            _under_run([program, "--model", model], threads, options, listen)
        else:
            _under_serve(model, threads, options, listen)
    finally:
        tour.server_stopped.set()
    if tour.failure:
        raise UserError(tour.failure)


def _sum_up(options: Options, trace_id: str) -> str | None:
    if options.store is None:
        return None
    store, deadline = Store(options.store), time.monotonic() + _STORING_SECONDS
    with suppress(StoreError):  # The recorder has warned of it.
        while time.monotonic() < deadline:
            with suppress(NotFound):
                last = store.summary(trace_id)
                if last.outcome != "running" and last.conversation:
                    if options.console != "off":
                        print_conversation(store, last.conversation)
                    return last.conversation
            time.sleep(_POLL_SECONDS)
    return None


def _under_run(words: list[str], threads: int | None, options: Options, listen: Listen) -> None:
    words = [*words, "--ctx-size", str(_CONTEXT), *(["--threads", str(threads)] if threads else [])]
    # Its log would bury the tokens.
    own = "--log-disable", "--host", listen.host, "--port", str(listen.port)
    try:
        run_server((*words, *own), True, options, listen)
    except SystemExit as ended:
        if ended.code:
            raise UserError(
                f"llama-server ended with code {ended.code}. To see why, run {shlex.join(words)}"
            ) from None


def _under_serve(model: str, threads: int | None, options: Options, listen: Listen) -> None:
    from npast.web.serve.running import serving

    settings = {"n_gpu_layers": -1, "n_threads": threads, "n_threads_batch": threads}
    with serving(model, options, listen, 256, n_ctx=_CONTEXT, **settings) as (server, bound):
        server.run([bound])
