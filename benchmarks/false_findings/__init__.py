"""How many healthy generations get a finding.

sampled.jsonl holds answers of the demo model, from `generate`. written.txt holds answers that a
language model wrote to be healthy but repetitive. Both are model-labelled.
"""

import json
import math
import re
from collections.abc import Iterator
from pathlib import Path

from benchmarks.false_findings import sessions
from benchmarks.table import Row
from npast.analysis.findings import diagnose
from npast.protocol.settings import read_settings
from npast.record import Alternative, Generation, Prompt, Settings, Token

FOLDER = Path(__file__).parent


def _generation(prompt: str, pieces: list[str], settings: dict) -> Generation:
    generation = Generation(
        capture="engine",
        outcome="ok",
        finish_reason="stop",
        stop_cause="end_token",
        prob_kind="raw",
        settings=Settings(),
        prompt=Prompt(text=f"<|im_start|>user\n{prompt}<|im_end|>\n<|im_start|>assistant\n"),
        tokens=[Token(index=index, text=text) for index, text in enumerate(pieces)],
    )
    read_settings(settings, generation.settings)
    return generation


def labelled(healthy: bool) -> list[Generation]:
    found = []
    for line in (FOLDER / "sampled.jsonl").read_text(encoding="utf-8").splitlines():
        answer = json.loads(line)
        generation = _generation(answer["prompt"], answer["pieces"], answer["settings"])
        for index, likeliest, chosen in answer["passed_over"]:
            token = generation.tokens[index]
            token.prob, token.top = math.exp(chosen), (Alternative(prob=math.exp(likeliest)),)
        found += [generation] * (answer["healthy"] == healthy)
    written = (FOLDER / "written.txt").read_text(encoding="utf-8")
    for prompt, text in re.findall(r"^@@ \w+: (.*)\n((?:(?!@@).*\n)*)", written, re.MULTILINE):
        found += [_generation(prompt, [*re.findall(r"\s?\w{1,6}|[\W]", text), ""], {})] * healthy
    return found


def false_findings() -> list[Generation]:
    return [generation for generation in labelled(healthy=True) if diagnose(generation)]


def rows() -> Iterator[Row]:
    healthy, faulty = labelled(healthy=True), labelled(healthy=False)
    missed = sum(not diagnose(generation) for generation in faulty)
    yield Row(
        "Healthy generations with a finding",
        [len(false_findings())],
        f"of {len(healthy)}",
        at_most=2,
        detail=f"no finding for {missed} of the {len(faulty)} that repeat themselves mildly",
    )
    yield from sessions.rows()
