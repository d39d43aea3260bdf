"""`npast serve`"""

from typing import Any

import click

from npast.cli.flags import flag, listen_flags, recording_flags
from npast.pipeline.options import Options
from npast.web.listen import Listen


@click.command("serve")
@click.argument("model", envvar="NPAST_MODEL")
@flag("--n-ctx", type=click.IntRange(0, 2**24), default=4096, help="0 is the trained size.")
@flag("--n-gpu-layers", type=click.IntRange(-1, 2**16), default=-1, help="-1 offloads them all.")
@flag("--threads", type=click.IntRange(1, 512), help="CPU threads; by default half of the cores.")
@flag("--flash-attn/--no-flash-attn", default=False, help="Use flash attention.")
@flag("--chat-format", help="One of llama-cpp-python's, in place of the model's own template.")
@flag("--max-waiting", type=click.IntRange(min=0), default=256, help="Requests that may queue.")
@click.option("--print-model", is_flag=True, help="Only get the model, and print its path.")
@listen_flags(port=8000)
@recording_flags()
def command(
    model: str,
    threads: int | None,
    print_model: bool,
    options: Options,
    listen: Listen,
    **settings: Any,
) -> None:
    """Serve a model to OpenAI's and llama-server's clients, traced.

    MODEL is a GGUF file, a Hugging Face name such as owner/repository:Q4_K_M, or `demo`.
    """
    from npast.web.serve.models import find_model
    from npast.web.serve.running import serving
    from npast.web.server import announce

    if print_model:
        click.echo(find_model(model))
        return
    settings |= {"n_threads": threads, "n_threads_batch": threads}
    with serving(model, options, listen, **settings) as (server, bound):
        announce(bound)
        server.run([bound])
