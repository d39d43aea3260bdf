"""Routes that change something. Each needs the key, and no other site's page can trigger one."""

from collections.abc import Callable
from typing import Any

from starlette.concurrency import run_in_threadpool
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from npast.errors import UserError
from npast.store import NotFound, StoreError
from npast.web.bodies import Refusal, json_response, read_body
from npast.web.listen import Listen

# A form cannot send a header, and another site's script may only once a preflight allows it,
# which the viewer never does. `act` in api.js sends it.
ACTION_HEADER = "x-npast-action"


def action(
    path: str, run: Callable[[Request, bytes], Any], listen: Listen, max_bytes: int = 2**16
) -> Route:
    """POST /api`path`. `run` gets the body on a thread, and returns what is sent as JSON."""

    async def endpoint(request: Request) -> Response:
        try:
            site = request.headers.get("sec-fetch-site", "same-origin")
            if ACTION_HEADER not in request.headers or site != "same-origin":
                raise Refusal(403, f"an action comes from the viewer's page, with {ACTION_HEADER}")
            listen.check(request.headers)
            body = await read_body(request, max_bytes)
            return json_response(await run_in_threadpool(run, request, body))
        except Refusal as refusal:
            return refusal.response()
        except NotFound as error:
            return _refused(404, error)
        except StoreError as error:
            return _refused(503, error)
        except UserError as error:
            return _refused(400, error)

    return Route(f"/api{path}", endpoint, methods=["POST"])


def _refused(status: int, error: Exception) -> Response:
    return Refusal(status, str(error).encode(errors="backslashreplace").decode()).response()
