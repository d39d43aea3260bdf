"""Send a server a request every few seconds, so that the dashboards have something to show."""

import json
import os
import random
import sys
import time
import urllib.request

QUESTIONS = [
    "Why is the sky blue?",
    "Write a haiku about a railway station.",
    "Write a Python function that reverses a string.",
    "Name three rivers in Europe.",
    "Explain a KV cache in two sentences.",
]


def ask(url: str) -> None:
    body = {"messages": [{"role": "user", "content": random.choice(QUESTIONS)}], "max_tokens": 160}
    headers = {
        "content-type": "application/json",
        "authorization": f"Bearer {os.environ.get('NPAST_API_KEY', '')}",
    }
    request = urllib.request.Request(
        f"{url}/v1/chat/completions", json.dumps(body).encode(), headers
    )
    try:
        with urllib.request.urlopen(request, timeout=600) as response:
            response.read()
    except OSError as error:
        print(error, file=sys.stderr)


if __name__ == "__main__":
    while True:
        ask(sys.argv[1])
        time.sleep(random.uniform(2, 10))
