"""Link prompts that come without messages: a later one holds an earlier one's answer."""

from collections.abc import Iterable

from npast.analysis.conversations.digests import DISTINCTIVE, without_reasoning
from npast.analysis.conversations.turn import Link, Turn
from npast.record import Generation, spell

_LEAD, _ANSWER = 200, 200


def transcript_of(generation: Generation, prompt: str) -> tuple[int, str, str] | None:
    """Give what a later prompt is searched for: this one's length and end, and the answer."""
    answer = generation.text or spell(token for token in generation.tokens if not token.special)
    for stop in filter(None, generation.settings.stop):
        answer = answer.partition(stop)[0]
    lead, answer = prompt.rstrip(), without_reasoning(answer)[:_ANSWER].rstrip()
    return (len(lead), lead[-_LEAD:], answer) if lead and answer else None


def by_transcript(prompt: str, turns: Iterable[Turn]) -> Link | None:
    """Find the turn whose prompt and answer come last in this prompt."""
    best, best_rank = None, (-1, False)
    for turn in turns:
        if turn.transcript and (end := _place(prompt, *turn.transcript)) >= 0:
            rank = end, not turn.continued
            if rank >= best_rank:
                best, best_rank = turn, rank
    return Link(best) if best else None


def _place(prompt: str, length: int, lead: str, answer: str) -> int:
    """Find where an earlier prompt's end, `lead`, is followed by its answer. -1 if nowhere."""
    if prompt.endswith(lead, 0, length):
        end = length
    elif len(lead) + len(answer) >= 2 * DISTINCTIVE and (start := prompt.rfind(lead)) >= 0:
        end = start + len(lead)
    else:
        return -1
    following = prompt[end : end + 2 * _ANSWER].lstrip()
    if following.startswith(answer):
        return end
    # Reasoning may lie between.
    return end if len(answer) >= DISTINCTIVE and prompt.find(answer, end) >= 0 else -1
