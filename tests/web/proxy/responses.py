"""Compare what a client gets through npast with what it gets without."""

import json
import re

_VARIES = re.compile(
    r"(item_|call_)?id|id_slot|created|\w+_at|\w+_(ms|second)|cached_tokens|(cache_read_)?input_tokens"
)


def comparable(response):
    """All but what differs between any two requests."""

    def without_noise(pairs):
        return [(key, None if _VARIES.fullmatch(key) else value) for key, value in pairs]

    def line(text):
        head, brace, rest = text.partition("{")
        return head, brace and json.loads(brace + rest, object_pairs_hook=without_noise)

    varying = ("content-length", "keep-alive", "connection", "x-npast-trace-id")
    headers = {k.lower(): v for k, v in response.headers.items() if k.lower() not in varying}
    return response.status, headers, [line(text) for text in response.text.split("\n")]
