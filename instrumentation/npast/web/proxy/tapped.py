"""The proxy for a server with the tap inside."""

import asyncio
from typing import Any

import click

from npast.sources.http.exchange import Exchange, Request
from npast.sources.tap.exchange import Tap, TappedExchange
from npast.sources.tap.ring import NoTap, Ring, open_ring
from npast.web.proxy.app import Proxy


def say_over_http(reason: str) -> None:
    click.echo(f"npast: capturing over HTTP, which hides some tokens: {reason}", err=True)


def open_tap(top_k: int) -> tuple[Ring | None, dict[str, str]]:
    """The ring, and the variables that put the tap into a server; or neither, having said why."""
    try:
        ring = open_ring()
    except NoTap as reason:
        say_over_http(str(reason))
        return None, {}
    return ring, ring.environment(top_k)


class TappedProxy(Proxy):
    def __init__(self, ring: Ring, *arguments: Any, **settings: Any) -> None:
        super().__init__(*arguments, **settings)
        self._tap = Tap(ring, say_over_http)

    def new_exchange(self, request: Request) -> Exchange:
        if self._tap.usable:
            return TappedExchange(self._tap, request)
        return super().new_exchange(request)

    def engine_ended(self) -> None:
        super().engine_ended()
        self._tap.engine_gone = True

    async def attend(self) -> None:
        await asyncio.gather(self._check_engine(), self._tap.keep_polling())

    async def _check_engine(self) -> None:
        await super().attend()
        if self.upstream.router:
            self._tap.give_up("a router runs its models in other processes")
        elif not self._tap.usable:
            self._tap.give_up(
                "this program is static, or its libllama is not one that the tap knows"
            )
