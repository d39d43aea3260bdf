"""Send stored requests with their order, overlap and answer lengths, and without idle time."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from os.path import commonprefix
from typing import NamedTuple

from npast.experiments import origins, responses
from npast.experiments.target import BadRequest, Target
from npast.experiments.trial.traffic import span
from npast.protocol.json_access import Json, decode
from npast.record import Derived, Generation


class Played(NamedTuple):
    prompt: list[int]
    answer: list[int]
    repeated: int  # So much of the prompt's start had been processed in the turn before.


async def play(
    target: Target, generations: list[Generation], sent: Callable[[], None]
) -> dict[str, Played]:
    """A request waits for those that had ended when it came, and for as long as it did after the
    last arrival or end before it. That wait ends early if the engine runs out of work."""
    by_id = {generation.id: generation for generation in generations}
    bodies = await _bodies(target, generations)
    played: dict[str, Played] = {}

    async def send(origin: Generation) -> None:
        earlier = by_id.get(origin.continues or origin.retries or origin.started_by or "")
        prompt, repeated = spliced(origin, earlier, played.get(earlier.id) if earlier else None)
        derived = Derived(kind="replay", origin=origin.id)
        answer = origins.answer_ids(origin, len(origin.tokens))
        # The server also refuses a whole answer that is not valid text. Its record tells which.
        with suppress(BadRequest):
            response, _ = await target.complete(bodies[origin.id] | {"prompt": prompt}, derived)
            answer = responses.returned_ids(response)
        played[origin.id] = Played(prompt, answer, repeated)
        sent()

    events = sorted(
        (time_ns + is_end, is_end, generation.id)
        for generation in generations
        for is_end, time_ns in enumerate(span(generation))
    )
    running: dict[str, asyncio.Task[None]] = {}
    try:
        for (last_ns, _, _), (time_ns, is_end, id) in zip(
            [events[0], *events], events, strict=False
        ):
            if is_end:
                await running.pop(id)
                continue
            if running:
                await asyncio.wait(running.values(), timeout=(time_ns - last_ns) / 1e9)
            running[id] = asyncio.create_task(send(by_id[id]))
    finally:
        for task in running.values():
            task.cancel()
        await asyncio.gather(*running.values(), return_exceptions=True)
    return played


def spliced(
    origin: Generation, earlier: Generation | None, played: Played | None
) -> tuple[list[int], int]:
    """Give the prompt with this engine's own earlier answers in place of the stored ones.

    Or an answer that came out otherwise would be a cache miss that the real client never has.
    """
    prompt = origins.prompt_ids(origin)
    if not (earlier and played):
        return prompt, 0
    asked, answered = origins.prompt_ids(earlier), origins.answer_ids(earlier, len(earlier.tokens))
    same = len(commonprefix([asked + answered, prompt]))  # noqa: RUF071
    if same >= len(asked):
        # What the client did not send back, such as the end token, is left out here too.
        kept = max(len(played.answer) - (len(asked) + len(answered) - same), 0)
        start = played.prompt + played.answer[: kept if same > len(asked) else 0]
    else:
        start = played.prompt[: max(same + len(played.prompt) - len(asked), 0)]
    return start + prompt[same:], len(start)


async def _bodies(target: Target, generations: list[Generation]) -> dict[str, Json]:
    grammars: dict[tuple[str, str | None], Json] = {}
    bodies = {}
    for origin in generations:
        body = origins.sampling(origin) | origins.constraints(origin)
        if (tools := origin.constraints.get("tools")) and not body.keys() & origins.GRAMMARS:
            offer = tools, origin.settings.tool_choice
            if offer not in grammars:
                grammars[offer] = await target.tool_grammar(decode(tools), offer[1])
            body |= grammars[offer]
        # A grammar may allow only the end. Any other answer runs to its stored length.
        ends_itself = body.keys() & origins.GRAMMARS
        body |= {"n_predict": len(origin.tokens), "ignore_eos": not ends_itself, "stop": []}
        if any(one.change and "cache_prompt" in one.change.request for one in origin.findings):
            body["cache_prompt"] = False
        bodies[origin.id] = body | {"return_tokens": True, "response_fields": ["tokens"]}
    return bodies
