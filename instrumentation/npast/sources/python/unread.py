"""Keep a prompt that the engine never read: one that was refused, or left in the queue."""

from array import array

from llama_cpp import Llama

from npast.protocol.llama_server.long_prompts import CHARACTERS_A_TOKEN, START_ONLY, kept_tokens
from npast.protocol.settings import storable
from npast.record import Generation, Pieces
from npast.sources.python.model import model_of


def keep_prompt(generation: Generation, sent: object, llama: Llama) -> None:
    """`sent` is text or token ids, as the caller gave it."""
    prompt, model = generation.prompt, model_of(llama)
    if prompt.tokens or prompt.text or not isinstance(sent, str | list):
        return
    kept = kept_tokens(generation.runtime.n_ctx)
    if isinstance(sent, str):
        kept *= CHARACTERS_A_TOKEN
        prompt.text = storable(sent[:kept]) or None
    elif all(type(id) is int and 0 <= id < model.n_vocab for id in sent[:kept]):
        ids = array("i", sent[:kept])
        prompt.tokens = Pieces(ids, {id: model.pieces[id] for id in set(ids)})
    if len(sent) > kept:
        generation.notes.append(START_ONLY)
