"""`npast resend`"""

from contextlib import closing
from typing import Any

import click

from npast.cli.flags import span_prompt_flag
from npast.cli.selection import selected, selection_flags
from npast.errors import UserError
from npast.pipeline import health
from npast.pipeline.options import Options, SpanPrompt, default_content
from npast.record import Run
from npast.terminal.words import count


@click.command("resend")
@selection_flags
@span_prompt_flag
def command(span_prompt: SpanPrompt, **selection: Any) -> None:
    """Send stored generations to the OTLP endpoint again, under their own ids and times."""
    from npast.assembly import build_recorder
    from npast.sinks.otel import transport

    if not transport.is_configured():
        raise UserError("set OTEL_EXPORTER_OTLP_ENDPOINT to say where the spans go")
    sent = unsampled = 0
    options = Options(content=default_content(), span_prompt=span_prompt, lossless=True)
    with closing(build_recorder(options)) as recorder:
        for generation in selected(**selection):
            if isinstance(generation, Run):
                recorder.record_run(generation)
            else:
                recorder.replay(generation, analysed=True)
            sent += bool(generation.sampled)
            unsampled += not generation.sampled
        recorder.close(timeout=None)
    if lost := health.dropped().get(("otlp", "spans")):
        raise UserError(f"{count(lost, 'span')} did not reach the OTLP endpoint")
    left_out = f"; the trace sampler had left out {unsampled:,} more" if unsampled else ""
    click.echo(f"Sent {count(sent, 'span')}{left_out}.", err=True)
