"""What `replay` and `rescore` share: the server's flags, and the way into the store."""

from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path

import click

from npast.cli.flags import Command, db_flag, flag
from npast.errors import UserError
from npast.pipeline import health
from npast.pipeline.options import Options, default_content
from npast.record import Generation
from npast.store import Store


def server_flags(command: Command) -> Command:
    url = click.option("--url", required=True, help="llama-server, or a server of npast's.")
    key = flag("--api-key", help="That server's key.")
    model = click.option(
        "--model", help="A router's or llama-swap's model; by default the generation's own."
    )
    return url(key(model(db_flag(command))))


@contextmanager
def storing(db: Path) -> Iterator[Callable[[Generation], None]]:
    """Gives a function that stores a generation, unless its server has put it there already."""
    from npast.assembly import build_recorder

    options = Options(store=db, content=default_content(), lossless=True)
    with closing(build_recorder(options)) as recorder:

        def keep(generation: Generation) -> None:
            if generation.id not in Store(db):
                # One with a trace has had its span sent by the server.
                only = "store" if generation.trace_id else None
                recorder.replay(generation, analysed=True, only=only)

        yield keep
        recorder.close(timeout=None)
    if health.dropped().get(("store", "generations")):
        raise UserError(f"the result could not be stored in {db}")
