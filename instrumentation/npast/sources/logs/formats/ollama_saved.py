"""What Ollama's clients get: a response, a stream of them, or the figures of `run --verbose`."""

import re
from typing import Any

from npast.protocol.json_access import Json, mapping, mappings, natural, real, string
from npast.protocol.llama_server.entries import Entry, read_entry
from npast.protocol.ollama.responses import listed_token, milliseconds
from npast.record import Generation
from npast.sources.logs.draft import Draft
from npast.sources.logs.lines import Line, unix_ns
from npast.sources.logs.program import LogFormat, Program

_FIGURE = re.compile(r"(prompt )?eval (?:count: +(\d{1,9}) token|duration: +([\d.hmµμn]+s)\s*$)")
_PART = re.compile(r"(\d{1,9}(?:\.\d+)?)(h|ms|m|s|[µμ]s|ns)")
_MILLISECONDS = {"h": 3.6e6, "m": 6e4, "s": 1e3, "ms": 1, "µs": 1e-3, "μs": 1e-3, "ns": 1e-6}
_STILL_REASONING = (
    "The limit came while the model was still reasoning, so the reply has no content."
)


class _ResponseDraft(Draft):
    def __init__(self, generation: Generation, line: Line) -> None:
        super().__init__(generation, line)
        self.thinking: list[str] = []
        self.content: list[str] = []
        self.entries: list[Entry] = []

    def close(self) -> None:
        generation = self.generation
        thinking, content = "".join(self.thinking), "".join(self.content)
        if generation.finish_reason == "length" and thinking and not content:
            generation.notes.append(_STILL_REASONING)
        # The end token has no entry. If more are lacking, nothing says where.
        if len(self.entries) + (generation.finish_reason == "stop") == self.count:
            for index, entry in enumerate(self.entries):
                self.add(listed_token(entry, index))
            generation.prob_kind = "raw" if self.entries else None
        if len(generation.tokens) != self.count:
            generation.text = "\n".join(filter(None, (thinking, content))) or None
        super().close()


class OllamaResponses(LogFormat):
    name = "Ollama's responses"
    advice = (
        'A request with "logprobs": true gets its tokens. The server\'s log shows a cut prompt.'
    )
    engine = "ollama"
    opening = r"(?:total|load|(?:prompt\ )?eval)\ (?:count|duration|rate):"

    def __init__(self, program: Program) -> None:
        super().__init__(program)
        self._draft: _ResponseDraft | None = None

    def read(self, line: Line) -> bool:
        if not (found := _FIGURE.match(line.text)):
            return False
        is_prompt, count, duration = found.groups()
        if is_prompt and count:
            self.close()
        draft = self._open(line)
        generation = draft.generation
        generation.outcome = "ok"
        took = sum(float(n) * _MILLISECONDS[unit] for n, unit in _PART.findall(duration or ""))
        if is_prompt and count:
            generation.prompt.count = int(count)
        elif is_prompt:
            generation.timings.prompt_ms = took or None
        elif count:
            draft.set_count(int(count))
        else:
            generation.timings.predict_ms = took or None
            self.close()
        return True

    def read_json(self, value: Any, line: Line) -> bool:
        bodies = mappings(value if isinstance(value, list) else [value])
        own = [b for b in bodies if isinstance(b.get("done"), bool) and "created_at" in b]
        for body in own:
            if body.get("done_reason") not in ("load", "unload"):
                self._take(body, line)
        return bool(own)

    def close(self) -> None:
        if self._draft:
            self.program.finish(self._draft)
        self._draft = None

    def _take(self, body: Json, line: Line) -> None:
        draft, message = self._open(line), mapping(body.get("message"))
        generation = draft.generation
        generation.model = string(body.get("model"))
        generation.operation = "chat" if message else "text_completion"
        draft.thinking.append(string((message or body).get("thinking")) or "")
        draft.content.append(string(message.get("content") or body.get("response")) or "")
        draft.entries += map(read_entry, mappings(body.get("logprobs")))
        if not body["done"]:
            return
        generation.outcome = "ok"
        if body.get("done_reason") in ("stop", "length"):
            generation.finish_reason = body["done_reason"]
        generation.prompt.count = natural(body.get("prompt_eval_count"))
        generation.timings.prompt_ms = milliseconds(body.get("prompt_eval_duration"))
        generation.timings.predict_ms = milliseconds(body.get("eval_duration"))
        generation.end_ns = unix_ns(string(body.get("created_at")) or "")
        took_ns = int(real(body.get("total_duration")) or 0)
        if generation.end_ns and 0 < took_ns < generation.end_ns:
            generation.start_ns = generation.end_ns - took_ns
        self.close()
        if (count := natural(body.get("eval_count"))) is not None:
            draft.set_count(count)

    def _open(self, line: Line) -> _ResponseDraft:
        self._draft = self._draft or self.new(line, _ResponseDraft)
        return self._draft
