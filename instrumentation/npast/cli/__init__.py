"""The `npast` command."""

import importlib
import logging
from typing import Any

import click

from npast.errors import UserError

# Each is `command` in the module named here. They load on use, so `list` does not wait for FastAPI.
_COMMANDS = {
    "demo": "demo",
    "serve": "serve",
    "run": "run",
    "proxy": "proxy",
    "explain": "explain",
    "import": "import_",
    "list": "list_",
    "show": "show",
    "tail": "tail",
    "diff": "diff",
    "replay": "replay",
    "rescore": "rescore",
    "ui": "ui",
    "stats": "stats",
    "delete": "delete",
    "export": "export",
    "resend": "resend",
    "doctor": "doctor",
}


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _COMMANDS:
            return None
        command: click.Command = importlib.import_module(f"npast.cli.{_COMMANDS[cmd_name]}").command
        return command

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except UserError as error:
            raise click.ClickException(str(error)) from None


@click.group(
    cls=_Commands,
    context_settings={"help_option_names": ["-h", "--help"], "show_default": True},
)
@click.version_option(package_name="npast", prog_name="npast")
def main() -> None:
    """See what a llama.cpp model did at every token, and why a generation went wrong."""
    logging.basicConfig(format="%(message)s")
    # The exporters log every retry. npast warns once, and counts what was lost.
    logging.getLogger("opentelemetry.exporter").setLevel(logging.CRITICAL)
