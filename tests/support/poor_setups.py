"""Servers that are started badly, each with traffic that suffers from it."""

import os
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import NamedTuple

from tests.support import llama_server as real
from tests.support.fast_model import PLAIN_WORDS, fast_model
from tests.support.servers import npast_server
from tests.support.slowness import drafting


class SetUp(NamedTuple):
    flags: tuple
    traffic: object
    remedy: str  # The flag that the report's first remedy should add or drop.
    launcher: tuple = ()


def notes(name, tokens):
    return " ".join(f"{name} {number % 1000}" for number in range(tokens // 5))


def talk(server, messages, question, **more):
    """Adds the question and its answer to `messages`."""
    messages.append({"role": "user", "content": question})
    response = server.call("/v1/chat/completions", {"messages": messages, "max_tokens": 12} | more)
    messages.append(response.json["choices"][0]["message"])
    return response


def complete(server, tokens, prompt="a"):
    server.call("/completion", {"prompt": prompt, "n_predict": tokens})


def two_chats(server, tokens=6000):
    chats = [[{"role": "system", "content": notes(name, tokens)}] for name in ("red", "blue")]
    for question in ("Why?", "How?", "When?"):
        for messages in chats:
            talk(server, messages, question)


def sub_agents(server):
    system = {"role": "system", "content": notes("rule", 5000)}
    parent = [system]
    talk(server, parent, notes("file", 4000))
    for task in ("look", "count", "sort"):
        talk(server, [system], notes(task, 500))
        talk(server, parent, f"The helper did {task}.")


def streams_beside_a_prompt(server):
    with ThreadPoolExecutor() as pool:
        for name in "abc":
            pool.submit(complete, server, 40, name)
        time.sleep(0.06)
        complete(server, 1, [PLAIN_WORDS[0]] * 20_000)


def two_answers(server, tokens=250):
    for name in "ab":
        complete(server, tokens, name)


def short_behind_long(server):
    with ThreadPoolExecutor() as pool:
        pool.submit(complete, server, 1500)
        time.sleep(0.2)
        complete(server, 20, "b")


_ONE_CORE = "taskset", "-c", min(os.sched_getaffinity(0))
SET_UPS = {
    "no prompt cache for two chats": SetUp(("-np", 1, "-cram", 0), two_chats, "--cache-ram"),
    "a sub-agent takes the slot": SetUp((), sub_agents, "--slot-prompt-similarity"),
    "a batch stalls streams": SetUp((), streams_beside_a_prompt, "--batch-size"),
    "wasted drafts": SetUp(drafting(6), two_answers, "--spec-type"),
    "too many threads": SetUp(
        ("-t", 6, "-tb", 6), partial(two_answers, tokens=1000), "--threads", _ONE_CORE
    ),
    "too few slots": SetUp(("-np", 1), short_behind_long, "--parallel"),
}


def recorded(db, flags, traffic, launcher=(), model=None):
    """Gives the store."""
    command = real.command(model or fast_model(), "-fa", "on", "-c", 32_768, *flags)
    with npast_server("run", "--console", "off", "--", *launcher, *command, db=db) as server:
        traffic(server)
    return server.store
