"""Requests go through the recorder, with prompts made by small stand-ins for chat templates."""

import itertools
import re
from array import array

from npast.pipeline.pipeline import LocalPipeline
from npast.pipeline.recorder import Recorder
from npast.protocol.chat import Reply
from npast.record import Piece, Pieces, Prompt, Settings, Token
from tests.support.records import START_NS, MemorySink, make_generation

# What comes before and after a message's text.
TEMPLATES = {
    "ChatML": lambda role: (f"<|im_start|>{role}\n", "<|im_end|>\n"),
    "Granite": lambda role: (f"<|start_of_role|>{role}<|end_of_role|>", "<|end_of_text|>\n"),
    "Llama 4": lambda role: (f"<|header_start|>{role}<|header_end|>\n\n", "<|eot|>"),
    "Command R": lambda role: (
        f"<|START_OF_TURN_TOKEN|><|{role.upper()}_TOKEN|>",
        "<|END_OF_TURN_TOKEN|>",
    ),
    "Vicuna": lambda role: (f"{role.upper()}: ", "</s>\n" if role == "assistant" else "\n"),
    "DeepSeek": lambda role: {
        "system": ("", ""),
        "user": ("<｜User｜>", ""),
        "assistant": ("<｜Assistant｜>", "<｜end▁of▁sentence｜>"),
    }[role],
}
FIRST_TOKEN_NS = 30 * 10**9
LONG = "The train left a quiet station at dawn, and nobody on the platform saw it go."


class Engine:
    def __init__(self, template="ChatML", sinks=(), tracing=None):
        self.sink, self.wrap = MemorySink(), TEMPLATES[template]
        self.recorder = Recorder(LocalPipeline([self.sink, *sinks]), tracing)
        self.ids, self.clock = {}, itertools.count(START_NS, 10**9)
        self.patience_ns, self.headers = 0, None

    def pieces(self, text):
        words = re.findall(r"<[^<>\s]+>|\w+|.", text, re.S)
        return [Piece(id=self.ids.setdefault(word, len(self.ids)), text=word) for word in words]

    def render(self, messages):
        return [m["content"].join(self.wrap(m["role"])) for m in messages]

    def ask(self, asked, answer="Fine.", calls=(), tools=None, cached=None, **fields):
        chat = isinstance(asked, list)
        text = "".join(self.render(asked)) + self.wrap("assistant")[0] if chat else asked
        pieces, start = self.pieces(text), next(self.clock)
        tokens = Pieces(array("i", [p.id for p in pieces]), {p.id: p for p in pieces})
        generation = make_generation(
            operation="chat" if chat else "text_completion",
            prompt=Prompt(count=len(pieces), cached=cached, tokens=tokens),
            tokens=[
                Token(index=n, id=p.id, text=p.text, time_ns=start + FIRST_TOKEN_NS)
                for n, p in enumerate(self.pieces(answer))
            ],
            tool_calls=tuple(calls),
            settings=Settings(tools=bool(tools)),
            start_ns=start,
            admitted_ns=start,
            end_ns=start + 1,
            **fields,
        )
        body = {"messages": asked, "tools": tools}
        recording = self.recorder.start(generation, headers=self.headers, body=body)
        reply = Reply("" if calls else answer, ended_ns=start + self.patience_ns)
        recording.finish(generation.outcome, reply=reply)
        self.recorder.pipeline.drain()
        return self.sink.finished[-1]


def chat(*texts, system="Be brief."):
    roles = itertools.cycle(("user", "assistant"))
    spoken = [{"role": role, "content": text} for role, text in zip(roles, texts, strict=False)]
    return [{"role": "system", "content": system}, *spoken]
