"""What linking, the findings and the terminal's line cost on long prompts and answers."""

import gc
import json
import re
import time
from array import array
from collections.abc import Iterator
from itertools import cycle, islice
from pathlib import Path

from benchmarks.table import Row
from npast.analysis.findings import diagnose
from npast.pipeline.analyst import Analyst
from npast.protocol.chat import Reply
from npast.record import Generation, Piece, Pieces, Prompt, Token, ToolCall
from npast.terminal.screen import Screen
from npast.terminal.sink import summary_lines
from tests.support.puppet import TOOLS
from tests.support.records import make_generation

ROUNDS, TURN = 15, 250


def _words() -> Iterator[str]:
    source = "".join(
        path.read_text() for path in sorted(Path(re.__file__).parents[1].glob("[a-d]*.py"))
    )
    return cycle(re.findall(r" ?\w{1,7}|\s+|[^\w\s]{1,2}", source))


def _agent(tokens: int) -> Iterator[tuple[Generation, dict, Reply]]:
    """The turns of a tool loop, until its prompt is this long."""
    words, codes, ids, table, messages = _words(), array("i"), {}, {}, []

    def encode(*texts: str) -> list[int]:
        for text in texts:
            if text not in ids:
                table[len(ids)] = Piece(id=len(ids), text=text)
                ids[text] = len(ids)
        return [ids[text] for text in texts]

    def add(role: str, texts: list[str], **fields: object) -> None:
        messages.append({"role": role, "content": "".join(texts)} | fields)
        codes.extend(encode("<|im_start|>", role, "\n", *texts, "<|im_end|>", "\n"))

    add("system", list(islice(words, 4000)))
    add("user", list(islice(words, 50)))
    while len(codes) < tokens:
        said, call = list(islice(words, 40)), {"name": "read_file"}
        call["arguments"] = json.dumps({"path": f"{len(messages)}.py"})
        written = [*said, "<tool_call>", "read_file", call["arguments"], "</tool_call>"]
        prompt = Pieces(codes + array("i", encode("<|im_start|>", "assistant", "\n")), table)
        body = {"messages": messages.copy(), "tools": TOOLS}
        generation = make_generation(
            operation="chat",
            start_ns=len(messages),
            prompt=Prompt(count=len(prompt), cached=len(prompt) - 400, tokens=prompt),
            tokens=[
                Token(index=n, id=id, text=table[id].text) for n, id in enumerate(encode(*written))
            ],
            tool_calls=(ToolCall(**call),),
        )
        yield generation, body, Reply("".join(said))
        add("assistant", written, content="".join(said), tool_calls=[{"function": call}])
        add("tool", list(islice(words, 400)))


def _turns(tokens: int) -> list[float]:
    """Milliseconds of processor time for each of an agent's last turns."""
    analyst, screen, spent = Analyst(), Screen(), []
    for generation, body, reply in _agent(tokens):
        start = time.thread_time()
        analyst.start(generation, None)
        analyst.read(generation, body)
        analyst.running(generation)
        generation = analyst.conclude(analyst.ended(generation, reply))
        list(summary_lines(screen, generation))
        spent.append((time.thread_time() - start) * 1000)
        assert (generation.turn, bool(generation.prompt.segments)) == (len(spent), True)
    return spent[-ROUNDS:]


def _generation(asked: int, answered: int) -> Generation:
    """A chat about code. Half of the prompt is earlier answers, which the checks read."""
    words = _words()
    texts: list[str] = []
    for role in islice(cycle(("user", "assistant")), asked // TURN):
        texts += ["<|im_start|>", role, *islice(words, TURN - 3), "<|im_end|>"]
    ids = {text: id for id, text in enumerate(set(texts))}
    pieces = Pieces.of(Piece(id=ids[text], text=text) for text in texts)
    tokens = [Token(index=at, text=text) for at, text in enumerate(islice(words, answered))]
    return make_generation(prompt=Prompt(count=len(pieces), tokens=pieces), tokens=tokens)


def _diagnosis_ms(generation: Generation) -> float:
    screen, start = Screen(), time.thread_time()
    generation.findings = diagnose(generation)
    list(summary_lines(screen, generation))
    return (time.thread_time() - start) * 1000


def rows() -> Iterator[Row]:
    prompt, answer = _generation(100_000, 200), _generation(500, 32_000)
    gc.collect()
    name = "Linking, findings and summary line, an agent's turn of 47,000 tokens"
    yield Row(name, _turns(50_000), "ms", at_most=10)
    for name, generation in (("100,000-token prompt", prompt), ("32,000-token answer", answer)):
        yield Row(f"Findings, {name}", [_diagnosis_ms(generation) for _ in range(ROUNDS)], "ms")
