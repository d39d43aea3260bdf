"""What the newest llama-server's page needs: a WebSocket, and streams that can be resumed."""

import asyncio
import os

import aiohttp
import pytest

from tests.support.fake_upstream import fake_upstream
from tests.support.processes import eventually
from tests.support.servers import npast_server, open_request

SLOW = {"prompt": "a", "n_predict": 40, "delay": 0.05, "stream": True}


def test_a_websocket_passes_both_ways_and_needs_the_key(db):
    async def talk(url):
        async with aiohttp.ClientSession(url) as session:
            with pytest.raises(aiohttp.WSServerHandshakeError, match="401"):
                await session.ws_connect("/v1/realtime")
            session.headers["x-api-key"] = "k"
            with pytest.raises(aiohttp.WSServerHandshakeError, match="200"):
                await session.ws_connect("/props")
            offer = {"protocols": ["realtime"], "max_msg_size": 0}
            async with session.ws_connect("/v1/realtime?intent=talk", **offer) as socket:
                assert (socket.protocol, await socket.receive_str()) == ("realtime", "intent=talk")
                for audio in (b"\xff\n", os.urandom(5_000_000)):
                    await socket.send_bytes(audio)
                    assert await socket.receive_bytes() == audio
                await socket.send_str("bye")
                assert (await socket.receive()).data == 4000

    with (
        fake_upstream() as upstream,
        npast_server("proxy", upstream.url, "--api-key", "k", db=db) as server,
    ):
        asyncio.run(talk(server.url))


@pytest.mark.parametrize(("mode", "outcome"), [("resuming", "ok"), ("older", "cancelled")])
def test_a_disconnect_ends_a_named_stream_only_if_it_does_for_the_server(db, mode, outcome):
    with fake_upstream(mode) as upstream, npast_server("proxy", upstream.url, db=db) as server:
        eventually(lambda: 'model="fake"' in server.call("/metrics").text)
        with open_request(f"{server.url}/completion", SLOW, {"x-conversation-id": "c"}) as client:
            eventually(lambda: b"data:" in client.recv(65536))
        record = server.newest(outcome=outcome)
    # An offset into the server's copy of the stream is right only if npast has added nothing.
    assert (len(record.tokens) == 40, record.tokens[0].prob is None) == (mode == "resuming",) * 2
