"""Lines for generations as they grow, several at a time."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from npast.record import Generation, Token
from npast.terminal import results, words
from npast.terminal.draws import draw_sentence
from npast.terminal.screen import Screen
from npast.terminal.tokens import TokenTable, prompt_heading, prompt_pieces

_PROMPT_CHARACTERS = 2000
_PROGRESS_LINES = 10  # The most for one prompt.


@dataclass
class Shown:
    """How much of one generation has been printed. Whoever follows it keeps this."""

    prompt: bool = False
    processed: int | None = None
    heading: bool = False
    tokens: int = 0
    shifts: int = 0


class LiveView:
    def __init__(self, screen: Screen, whole_prompts: bool = False) -> None:
        self._screen = screen
        self._whole_prompts = whole_prompts
        self._current: Shown | None = None

    def progress(
        self, shown: Shown, generation: Generation, tokens: Sequence[Token]
    ) -> Iterator[str]:
        """Yield the title and the prompt, unless they have been shown, and then these tokens."""
        if not tokens and not has_news(shown, generation) and shown.prompt:
            return  # It was queued twice while the terminal was stalled.
        yield from self._turn_to(shown, generation)
        if not tokens and _has_advanced(shown, generation):
            shown.processed = generation.prompt.processed
            yield self._screen.paint(f"{'…':>5} {words.progress(generation.prompt)}", "dim")
        table = TokenTable(self._screen, generation)
        if tokens and not shown.heading:
            shown.heading = True
            yield table.heading()
        shifts = generation.shifts
        for token in tokens:
            yield from self._skipped(shown, token.index)
            while shown.shifts < len(shifts):
                shift = shifts[shown.shifts]
                if shift.token_index is None or shift.token_index > token.index:
                    break
                shown.shifts += 1
                yield table.shift(shift)
            shown.tokens = token.index + 1
            yield table.line(token)
            if self._whole_prompts and (sentence := draw_sentence(token)):
                yield from self._screen.paragraph(sentence, "dim", " " * 8, " " * 8)

    def finish(self, shown: Shown, generation: Generation) -> Iterator[str]:
        screen = self._screen
        yield from self._turn_to(shown, generation)
        yield from self._skipped(shown, len(generation.tokens))
        yield from map(TokenTable(screen, generation).shift, generation.shifts[shown.shifts :])
        yield from results.result(screen, generation)
        yield from results.problems(screen, generation)
        yield from results.notes(screen, generation)
        yield ""

    def _turn_to(self, shown: Shown, generation: Generation) -> Iterator[str]:
        screen, prompt = self._screen, generation.prompt
        if not shown.prompt:
            yield screen.rule(results.title(generation))
            yield prompt_heading(screen, prompt)
            shown.processed = prompt.processed
            if prompt.tokens:
                yield from prompt_pieces(screen, prompt, self._whole_prompts)
            elif text := prompt.text:
                if not self._whole_prompts and len(text) > _PROMPT_CHARACTERS:
                    text = "…" + text[-_PROMPT_CHARACTERS:]
                yield from screen.paragraph(words.quote(text))
        elif self._current is not shown:
            yield screen.paint(f"── {words.short_id(generation.id)} continues", "dim")
        shown.prompt, self._current = True, shown

    def _skipped(self, shown: Shown, index: int) -> Iterator[str]:
        if (gap := index - shown.tokens) > 0:
            yield self._screen.paint(f"{'…':>5} {words.count(gap, 'token')} not shown", "dim")


def has_news(shown: Shown, generation: Generation) -> bool:
    """Return whether `LiveView.progress` has a line to give, even without a token."""
    if shown.prompt:
        return _has_advanced(shown, generation)
    # A prompt is worth printing once its cache reuse is known.
    return generation.prompt.count is not None and generation.prompt.cached is not None


def _has_advanced(shown: Shown, generation: Generation) -> bool:
    processed, count = generation.prompt.processed, generation.prompt.count
    if processed is None or not count:
        return False
    return processed * _PROGRESS_LINES // count > (shown.processed or 0) * _PROGRESS_LINES // count
