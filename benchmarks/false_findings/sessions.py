"""Healthy sessions against a real llama-server. Do not tune a check on them:
if they lead to a fix, change the seed.

Each session has a slot of its own, so the engine has no cause to process anything again.
"""

import json
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from random import Random

from benchmarks.table import Row
from benchmarks.tracing import scratch
from tests.support import llama_server as real
from tests.support import puppet
from tests.support.processes import eventually
from tests.support.puppet import ANSWERS, DONE_THINKING, THINK, THOUGHT, TOOLS, reading, saying
from tests.support.servers import Server, npast_server

SEED, ROUNDS, TURNS = 2, 8, 10
SESSIONS = 3  # At once. Side requests get one more slot.
_FILES = sorted(Path(re.__file__).parents[1].glob("[e-t]*.py"))
_QUESTIONS = (
    "Why does this fail?",
    "Go on.",
    "ok",
    "Was bedeutet das für die Tests?",
    "请再解释一下。",
    "Thanks! 🎉 And the other one?",
)
_REMINDER = {"role": "user", "content": "<system-reminder>Open: {}</system-reminder>"}


class Session:
    """`wanted` gets the trace id of each request, and that of the one that it continues."""

    def __init__(self, server: Server, chance: Random, slot: int, system: str, wanted: dict):
        self.server, self.chance, self.slot, self.wanted = server, chance, slot, wanted
        self.messages: list[dict] = [{"role": "system", "content": system}]
        self.last: str | None = None
        self.is_agent, self.thinks, self.reminds = (chance.random() < p for p in (0.6, 0.4, 0.2))
        self.stream = chance.random() < 0.5
        self.name = f"s{chance.getrandbits(32)}" if chance.random() < 0.3 else None
        self.task = f"Look into issue {chance.getrandbits(20)}."

    def play(self) -> Iterator[None]:
        chance, file, repeats = self.chance, 0, 0
        self.messages.append({"role": "user", "content": self.task})
        for _ in range(TURNS):
            calls = self.is_agent and chance.random() < 0.75
            file = file if chance.random() < 0.3 else chance.randrange(len(puppet.FILES))
            phrases = reading(file) if calls else (chance.choice(ANSWERS),)
            answer, trace = self._ask(phrases)
            yield
            if self.last and chance.random() < 0.15:  # The user tries again, or edits first.
                if self.messages[-1]["role"] == "user" and chance.random() < 0.5:
                    self.messages[-1]["content"] += " Be thorough."
                answer, trace = self._ask(phrases)
            self.messages.append(answer)
            self.last = trace
            if not calls and chance.random() < 0.2:
                self._side_request()
            if calls:
                # A file may be read twice with the same result, which is not yet a loop.
                repeats = (
                    not repeats and self.messages[-2]["role"] == "tool" and chance.random() < 0.2
                )
                result = self.messages[-2]["content"] if repeats else self._result()
                id = answer["tool_calls"][0]["id"]
                self.messages.append({"role": "tool", "tool_call_id": id, "content": result})
            else:
                pasted = f"\n```\n{code(chance, 1500)}\n```" * (chance.random() < 0.3)
                self.messages.append(
                    {"role": "user", "content": chance.choice(_QUESTIONS) + pasted}
                )

    def _result(self) -> str:
        chance = self.chance
        odd = (puppet.TEMPLATE.read_text(), json.dumps({"rows": [[0] * 40] * 9}), "\n" * 30, "")
        text = chance.choice(odd) if chance.random() < 0.2 else code(chance, 4000)
        return f"{text}\n[{chance.getrandbits(30)} µs]"

    def _ask(self, phrases: tuple[str, ...]) -> tuple[dict, str]:
        thought = (THINK, THOUGHT, DONE_THINKING) * self.thinks
        note = _REMINDER | {
            "content": _REMINDER["content"].format(self.chance.choice(puppet.FILES))
        }
        body = {"messages": self.messages + [note] * self.reminds, "stream": self.stream}
        body |= {"id_slot": self.slot} | ({"tools": TOOLS} if self.is_agent else {})
        response = self._send(body | saying(*thought, *phrases), self.last, self.name)
        answer = _joined(response.events) if self.stream else response.json["choices"][0]["message"]
        return answer, response.headers["x-npast-trace-id"]

    def _side_request(self) -> None:
        told = "\n".join(f"{m['role']}: {m['content']}" for m in self.messages[-2:])
        messages = [{"role": "user", "content": f"Give this chat a title:\n{told}"}]
        self._send({"messages": messages, "id_slot": SESSIONS} | saying(ANSWERS[2]), None, None)

    def _send(self, body: dict, continues: str | None, name: str | None):
        headers = {"x-session-id": name} if name else {}
        response = self.server.call("/v1/chat/completions", body, headers=headers)
        assert response.status == 200, response.text
        self.wanted[response.headers["x-npast-trace-id"]] = continues
        return response


def code(chance: Random, most: int) -> str:
    text = chance.choice(_FILES).read_text(encoding="utf-8")
    start = chance.randrange(len(text))
    return text[start : start + chance.randrange(most // 10, most)]


def _joined(events: list[dict]) -> dict:
    deltas = [choice["delta"] for event in events for choice in event["choices"]]
    answer: dict = {"role": "assistant"}
    for name in ("content", "reasoning_content"):
        answer[name] = "".join(delta.get(name) or "" for delta in deltas)
    if parts := [part for delta in deltas for part in delta.get("tool_calls", ())]:
        arguments = "".join(part["function"].get("arguments", "") for part in parts)
        function = {"name": parts[0]["function"]["name"], "arguments": arguments}
        answer["tool_calls"] = [{"id": parts[0]["id"], "type": "function", "function": function}]
    return answer


def _play(server: Server, chance: Random) -> tuple[list, int]:
    """The generations, and how many of them are linked wrongly."""
    wanted: dict[str, str | None] = {}
    for _ in range(ROUNDS):
        system = f"You are a careful assistant. The project's notes:\n{code(chance, 12_000)}"
        playing = [Session(server, chance, n, system, wanted).play() for n in range(SESSIONS)]
        while playing:
            if next(session := chance.choice(playing), True):
                playing.remove(session)
    store = server.store
    eventually(lambda: store.count() == len(wanted) and not store.summaries(outcome="running"))
    turns = {row.trace_id: store.get(row.id) for row in store.summaries(limit=len(wanted))}
    wrong = sum(turns[own].continues != (last and turns[last].id) for own, last in wanted.items())
    return list(turns.values()), wrong


def rows() -> Iterator[Row]:
    slots = SESSIONS + 1
    arguments = *puppet.ARGUMENTS, "-c", 24_576 * slots, "-np", slots, "--cache-ram", 0
    chance, turns, wrong = Random(SEED), [], 0
    for way in ("run", "proxy"):
        with scratch() as folder, ExitStack() as stack:
            target = ["--", *real.command(puppet.model(), *arguments)]
            if way == "proxy":
                target = [stack.enter_context(real.llama_server(puppet.model(), *arguments)).url]
            server = stack.enter_context(npast_server(way, *target, db=folder / "npast.db"))
            played, mislinked = _play(server, chance)
        turns, wrong = turns + played, wrong + mislinked
    codes = Counter(finding.code for turn in turns for finding in turn.findings)
    longest = max(turn.prompt.count for turn in turns)
    calls = sum(bool(turn.tool_calls) for turn in turns)
    yield Row(
        "Turns of healthy sessions with a finding",
        [sum(bool(turn.findings) for turn in turns)],
        f"of {len(turns)}",
        at_most=len(turns) // 100,
        detail=f"{calls} call a tool; prompts of up to {longest:,} tokens"
        + "".join(f"; {code}: {count}" for code, count in codes.items()),
    )
    yield Row("Turns of healthy sessions that are linked wrongly", [wrong], f"of {len(turns)}")
