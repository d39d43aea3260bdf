"""`npast demo`"""

import shlex
import shutil
import time
from contextlib import suppress
from dataclasses import replace
from importlib.util import find_spec

import click
from click.core import ParameterSource

from npast.cli.flags import flag, listen_flags, recording_flags
from npast.cli.output import print_lines
from npast.cli.run import run_server
from npast.cli.show import print_conversation
from npast.demo.model import demo_model
from npast.demo.tour import Tour
from npast.errors import UserError
from npast.pipeline.options import Options
from npast.record import Generation
from npast.store import NotFound, Store, StoreError
from npast.terminal.page import token_page
from npast.terminal.screen import Screen
from npast.web.listen import Listen, address_of

_CONTEXT = 4096
_STORING_SECONDS, _POLL_SECONDS = 30, 0.05
_PRINTING_SECONDS = 1  # For the recorder to print the last answer.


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
@recording_flags(console="off")
def command(once: bool, threads: int | None, options: Options, listen: Listen) -> None:
    """Get a small model, serve it, and show one answer's tokens and why an agent's turn was slow.

    `--console tokens` prints every token of every request. The engine is the llama-server on the
    PATH, or else llama-cpp-python.
    """
    if once and not _is_given("port"):
        listen = replace(listen, port=0)
    if options.store is None and not _is_given("console"):  # The narrator has nothing to read.
        options = replace(options, console="summary")
    program = shutil.which("llama-server")
    if not program and not find_spec("llama_cpp"):
        raise UserError(
            "the demo needs an engine. Put llama-server on the PATH, as `conda install -c "
            "conda-forge llama.cpp` does, or run `pip install '.[llama]'` in npast's folder."
        )
    with listen.bind() as probe:  # The requests must not go to another program that has the port.
        address, listen = address_of(probe), replace(listen, port=probe.getsockname()[1])
    model = str(demo_model())
    quiet = options.console == "off" and _is_given("console")
    narrator = _Narrator(options, None if once else address, quiet)
    tour = Tour(address, listen.api_keys, narrator.first_answer, narrator.conclusion, once)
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


def _is_given(name: str) -> bool:
    return click.get_current_context().get_parameter_source(name) is not ParameterSource.DEFAULT


class _Narrator:
    """Prints the first answer, the agent's slow turn with its finding, and where to read on."""

    def __init__(self, options: Options, address: str | None, quiet: bool) -> None:
        self._store = options.store and Store(options.store)
        self._prints_live = options.console != "off"
        self._address = address
        self._quiet = quiet

    def first_answer(self, trace_id: str) -> None:
        if not (self._quiet or self._prints_live) and (generation := self._stored(trace_id)):
            print_lines(token_page(Screen(), generation))
            click.echo("npast: now an agent works, and one of its turns is slow…\n", err=True)

    def conclusion(self, trace_id: str) -> None:
        last = self._stored(trace_id)
        if self._prints_live:
            time.sleep(_PRINTING_SECONDS)
        if self._store and last and not self._quiet:
            print_conversation(self._store, last.conversation or last.id)
        if self._address is None:
            return
        viewer = f"{self._address}/npast/"
        click.echo(err=True)
        if last:
            click.echo(f"npast: read every token in the viewer, at {viewer}", err=True)
            click.echo(f"npast: the agent's session is at {viewer}c/{last.conversation}", err=True)
        click.echo(f"npast: an OpenAI client can use {self._address}/v1. Ctrl-C stops.", err=True)

    def _stored(self, trace_id: str) -> Generation | None:
        """A record reaches the store a moment after its response."""
        deadline = time.monotonic() + _STORING_SECONDS
        with suppress(StoreError):  # The recorder has warned of it.
            while self._store and time.monotonic() < deadline:
                with suppress(NotFound):
                    if (generation := self._store.get(trace_id)).outcome != "running":
                        return generation
                time.sleep(_POLL_SECONDS)
        return None


def _under_run(words: list[str], threads: int | None, options: Options, listen: Listen) -> None:
    words = [*words, "--ctx-size", str(_CONTEXT), *(["--threads", str(threads)] if threads else [])]
    # Its log would bury the tokens.
    added = "--log-disable", "--host", listen.host, "--port", str(listen.port)
    try:
        run_server((*words, *added), True, options, listen)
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
