"""The prompt of a request that the engine never read."""

from llama_cpp import Llama

from npast.record import Generation
from npast.sources.python.unread import keep_prompt
from npast.web.serve.requests import ChatRequest, Common, Completion

_NO_TEMPLATE = "The engine never read this chat, so the prompt is its messages without a template."


def keep_unread(generation: Generation, body: Common | None, llama: Llama) -> None:
    if generation.prompt.count is not None:
        return
    if isinstance(body, Completion):
        keep_prompt(generation, body.prompt, llama)
    elif isinstance(body, ChatRequest):
        generation.notes.append(_NO_TEMPLATE)
        text = "\n\n".join(f"{message.role}: {message.content}" for message in body.messages)
        keep_prompt(generation, text, llama)
