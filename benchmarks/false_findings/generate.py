"""Print new, unlabelled answers of the demo model: `python -m benchmarks.false_findings.generate`.

Requests share a batch, so a second run differs in places and needs labels of its own.
"""

import json
import sys
import urllib.error
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

from benchmarks.false_findings.prompts import MAX_TOKENS, Request, requests
from tests.support.llama_server import llama_server

SLOTS = 8


def _post(url: str, body: dict[str, Any]) -> Any:
    with urllib.request.urlopen(url, json.dumps(body).encode()) as response:
        return json.load(response)


def _generate(url: str, request: Request) -> dict[str, Any]:
    messages = [{"role": "user", "content": request.prompt}]
    prompt = _post(f"{url}/apply-template", {"messages": messages})["prompt"]
    body = {"prompt": prompt, "n_predict": MAX_TOKENS, "n_probs": 1, **request.settings}
    try:
        reply = _post(f"{url}/completion", body)
    except urllib.error.HTTPError:  # The server refuses to send text that is not valid UTF-8.
        return {}
    entries = reply["completion_probabilities"]
    return {
        "kind": request.kind,
        "prompt": request.prompt,
        "settings": request.settings,
        "ended": reply["stop_type"] == "eos",
        "pieces": [entry["token"] for entry in entries],
        # Where the likeliest token lost: the place, its log probability and the winner's.
        "passed_over": [
            [index, round(entry["top_logprobs"][0]["logprob"], 3), round(entry["logprob"], 3)]
            for index, entry in enumerate(entries)
            if entry["top_logprobs"][0]["id"] != entry["id"]
        ],
    }


def main(model: str) -> None:
    arguments = "--parallel", SLOTS, "--ctx-size", SLOTS * 512, "--cache-ram", 0
    with llama_server(model, *arguments) as server, ThreadPoolExecutor(SLOTS) as pool:
        for answer in filter(None, pool.map(partial(_generate, server.url), requests())):
            print(json.dumps(answer, ensure_ascii=False, separators=(",", ":")), flush=True)


if __name__ == "__main__":
    main(sys.argv[1])
