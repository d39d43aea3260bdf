"""The `npast` command."""

import importlib
import logging
from typing import Any

import click

from npast.errors import UserError

# Each is `command` in the module of its name. They load on use: `list` need not wait for FastAPI.
_QUESTIONS = {
    "Record a model": ("demo", "run", "proxy", "serve"),
    "What should I change, and did it help?": ("report", "trial"),
    "What happened?": ("list", "show", "tail", "ui", "stats", "explain"),
    "Why this answer?": ("diff", "replay", "rescore"),
    "Move or remove records": ("import", "export", "resend", "delete"),
    "Why does npast not work?": ("doctor",),
}
_COMMANDS = [name for names in _QUESTIONS.values() for name in names]


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return _COMMANDS

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        for question, names in _QUESTIONS.items():
            found = ((name, self.get_command(ctx, name)) for name in names)
            room = formatter.width - 12
            formatter.write_paragraph()
            formatter.write_text(question)
            with formatter.indentation():
                formatter.write_dl(
                    [(n.ljust(7), one.get_short_help_str(room)) for n, one in found if one]
                )

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _COMMANDS:
            return None
        module = f"{cmd_name}_" if cmd_name in ("import", "list") else cmd_name
        command: click.Command = importlib.import_module(f"npast.cli.{module}").command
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
