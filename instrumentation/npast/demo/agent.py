"""A coding agent's session, in which one turn is slow for a reason that real agents have: the
system prompt tells the time, so the cache is of no use once the minute has changed.

The demo model is too small to be an agent, so a grammar gives it its words, and the commands'
results are made up. The engine's work, and all that npast says of it, is real.
"""

import json
from collections.abc import Iterator
from typing import Any

_SLOW_TURN = 6

_SYSTEM = """You are a coding agent. The time is {time}.
You work in a Python repository, one shell command at a time. Answer with a single line that starts
with "$ ", and you will be sent what the command printed. Read a file before you change it. Change
as little as you can, and run the tests afterwards. When they pass, say in one sentence what was
wrong."""
_TASK = "The checkout test fails since yesterday. Find out why, and fix it."
_CART = '''from dataclasses import dataclass, field

from shop.prices import discounted


@dataclass
class Cart:
    """What a customer is about to buy. Prices are in cents."""

    lines: list[tuple[str, int, int]] = field(default_factory=list)
    coupon: int = 0

    def add(self, name: str, price: int, count: int = 1) -> None:
        if count < 1:
            raise ValueError("a line needs at least one item")
        self.lines.append((name, price, count))

    def total(self) -> int:
        whole = sum(price * count for _, price, count in self.lines)
        return discounted(whole, self.coupon)
'''
_PRICES = '''def discounted(cents: int, percent: int) -> int:
    """The price after a discount, to the nearest cent."""
    if not 0 <= percent <= 100:
        raise ValueError("a discount is between 0 and 100 percent")
    return int(cents * (100 - percent) / 100)
'''
_FAILURE = """    def test_checkout_with_a_coupon():
        cart = Cart(coupon=15)
        cart.add("tea", 333, count=2)
        cart.add("cup", 1199, count=3)
>       assert cart.total() == 3624
E       assert 3623 == 3624

FAILED tests/test_checkout.py::test_checkout_with_a_coupon
1 failed, 11 passed"""
# What the model says in each turn, and what it is sent back.
_STEPS = (
    ("$ pytest -q", _FAILURE),
    ("$ ls shop", "__init__.py\ncart.py\ncheckout.py\nprices.py\nstock.py"),
    ("$ cat shop/cart.py", _CART),
    ("$ cat shop/prices.py", _PRICES),
    ("$ sed -i '$s/int/round/' shop/prices.py", "(no output)"),
    ("$ pytest -q", "12 passed"),
    ("The price was not rounded.", ""),
)


def requests() -> Iterator[dict[str, Any]]:
    """Yield the body of each turn, for `/v1/chat/completions`."""
    history = [{"role": "user", "content": _TASK}]
    for turn, (said, printed) in enumerate(_STEPS, 1):
        system = _SYSTEM.format(time="09:41" if turn < _SLOW_TURN else "09:42")
        yield {
            "messages": [{"role": "system", "content": system}, *history],
            "grammar": f"root ::= {json.dumps(said)}",
            "temperature": 0,
            "max_tokens": 80,
        }
        history += [{"role": "assistant", "content": said}, {"role": "tool", "content": printed}]
