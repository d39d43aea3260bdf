"""Keep the prompt of a request that ended before the engine read it."""

from array import array
from typing import Any

from llama_cpp import Llama

from npast.record import Generation, Pieces
from npast.sources.python.model import model_of
from npast.web.serve.requests import Chat, Common, Completion

MOST_KEPT = 1_000_000  # Characters, or token ids.

_NO_TEMPLATE = "The engine never read this chat, so the prompt is its messages without a template."
_CUT = f"Only the start of the prompt was kept: {MOST_KEPT:,} characters or token ids."


def keep_unread(generation: Generation, body: Common | None, llama: Llama) -> None:
    prompt = generation.prompt
    if prompt.count is not None:
        return
    sent: str | list[Any] = ""
    if isinstance(body, Completion):
        sent = body.prompt
    elif isinstance(body, Chat):
        sent = "\n\n".join(f"{message.role}: {message.content}" for message in body.messages)
        generation.notes.append(_NO_TEMPLATE)
    if len(sent) > MOST_KEPT:
        generation.notes.append(_CUT)
    if isinstance(sent, str):
        prompt.text = sent[:MOST_KEPT] or None
    elif all(0 <= id < llama.n_vocab() for id in set(sent)):
        ids, pieces = array("i", sent[:MOST_KEPT]), model_of(llama).pieces
        prompt.tokens = Pieces(ids, {id: pieces[id] for id in set(ids)})
