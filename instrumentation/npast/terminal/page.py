"""One stored generation in full, as `npast show` prints it."""

import codecs
from collections.abc import Iterator, Sequence

from msgspec.structs import asdict

from npast.analysis.annotations import PromptExcerpts
from npast.record import Generation, Piece, Token
from npast.terminal import results, words
from npast.terminal.live import LiveView, Shown
from npast.terminal.screen import SHADES, SPECIAL, WARNING, Screen, shade
from npast.terminal.tokens import prompt_heading


def token_page(screen: Screen, generation: Generation) -> Iterator[str]:
    view, shown = LiveView(screen, whole_prompts=True), Shown()
    yield from view.progress(shown, generation, generation.tokens)
    yield from view.finish(shown, generation)


def text_page(screen: Screen, generation: Generation) -> Iterator[str]:
    """Show the prompt and the answer as running text, the answer shaded by probability."""
    yield screen.rule(results.title(generation))
    yield from _facts(screen, generation)
    yield ""
    yield prompt_heading(screen, generation.prompt)
    if generation.prompt.tokens:
        yield from _text(screen, generation.prompt.tokens, {})
    elif generation.prompt.text:
        yield from _plain(generation.prompt.text)
    yield ""
    yield f"{screen.paint('Answer', 'bold')}  {_legend(screen, generation)}".rstrip()
    if generation.text:
        yield from _plain(generation.text)
    else:
        yield from _text(screen, generation.tokens, _annotations(generation))
    yield ""
    yield from results.result(screen, generation)
    yield from results.problems(screen, generation)
    yield from results.notes(screen, generation)


def _facts(screen: Screen, generation: Generation) -> Iterator[str]:
    runtime = generation.runtime
    values = {
        "capture": generation.capture,
        "run": generation.run and words.short_id(generation.run),
        "trace": generation.trace_id,
        "n_ctx": runtime.n_ctx,
        "gpu_layers": runtime.gpu_layers,
        **asdict(generation.settings),
    }
    known = {name: value for name, value in values.items() if value not in (None, ())}
    cells = (screen.cell(f"{name}={words.value(value)}", "dim") for name, value in known.items())
    return screen.flow(cells)


def _legend(screen: Screen, generation: Generation) -> str:
    if not screen.coloured or all(token.prob is None for token in generation.tokens):
        return ""
    steps = (screen.paint(f" ≥{least:.0%} ", style) for least, style in SHADES)
    return screen.paint("probability", "dim") + "".join(steps)


def _annotations(generation: Generation) -> dict[int | None, str]:
    annotations: dict[int | None, str] = {shift.token_index: "⟦↺⟧" for shift in generation.shifts}
    for finding in generation.findings:
        code = f"⟦{words.escape(finding.code)}⟧"
        annotations[finding.token_index] = annotations.get(finding.token_index, "") + code
    return annotations


def _plain(text: str) -> list[str]:
    return ["  " + line for line in words.escape(text, keep="\n\t").split("\n")]


def _text(screen: Screen, pieces: Sequence[Piece], annotations: dict[int | None, str]) -> list[str]:
    # A split character shows once, with the last of its tokens.
    decoder = codecs.getincrementaldecoder("utf-8")(errors="surrogateescape")
    painted = []
    for index, piece in enumerate(pieces):
        painted.append(screen.paint(annotations.get(index, ""), WARNING))
        token = piece if isinstance(piece, Token) else None
        data = token.merged_text.encode() if token and token.merged_text else piece.data
        text = words.escape(decoder.decode(data, index == len(pieces) - 1), keep="\n\t")
        style = SPECIAL if piece.special else shade(token.prob if token else None)
        if token and token.missing:
            text, style = "◌", "dim"
        elif piece.text is None and not data:
            text = "▪"  # Content was off: the shade still says something.
        painted.append("\n".join(screen.paint(line, style) for line in text.split("\n")))
    return ["  " + line for line in "".join(painted).split("\n")]


def previous_prompt(screen: Screen, sides: PromptExcerpts) -> Iterator[str]:
    """Show this prompt and the one before it at the place where they first differ."""
    name = f" ({words.short_id(sides.previous_id)})" if sides.previous_id else ""
    yield f"{screen.paint('Where the prompt parts', 'bold')} from the one before it{name}"
    shared = screen.paint(words.quote(sides.shared), "dim")
    for label, text in (("before", sides.previous), ("now", sides.current)):
        yield f"  {label:<6}  {shared} ▸ {screen.paint(words.quote(text), 'bold')}"
