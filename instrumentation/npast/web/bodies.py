"""Read a request's body within a limit, and refuse a request in the shape that clients expect."""

from typing import Any

from starlette.requests import Request
from starlette.responses import Response

from npast.record import to_json

_TYPES = {
    401: "authentication_error",
    403: "permission_error",
    404: "not_found_error",
    429: "rate_limit_error",
    500: "server_error",
    502: "upstream_error",
    503: "unavailable_error",
}


class Refusal(Exception):
    """An answer other than 200. Its body suits the clients of both OpenAI and llama-server."""

    def __init__(self, status: int, message: str, code: str | None = None) -> None:
        super().__init__(message)
        self.status = status
        self.type = _TYPES.get(status, "invalid_request_error")
        self.body = {"error": {"message": message, "type": self.type, "code": code or status}}

    def response(self, headers: dict[str, str] | None = None) -> Response:
        return json_response(self.body, self.status, headers)


def json_response(body: Any, status: int = 200, headers: dict[str, str] | None = None) -> Response:
    return Response(to_json(body), status, headers, "application/json")


async def read_body(request: Request, limit: int) -> bytes:
    too_large = Refusal(413, f"the request's body is over the limit of {limit:,} bytes")
    if int(request.headers.get("content-length", 0)) > limit:
        raise too_large
    body = bytearray()
    async for part in request.stream():
        body += part
        if len(body) > limit:
            raise too_large
    return bytes(body)


async def disconnected(request: Request) -> None:
    """Return once the client has gone or the response is complete. Read the body first."""
    while (await request.receive())["type"] != "http.disconnect":
        pass
