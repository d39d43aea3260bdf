"""Everything under `/npast/`: the page's files, which are public, and the JSON, which is not."""

import re
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, get_args

from msgspec.structs import asdict
from starlette.requests import Request
from starlette.responses import FileResponse, HTMLResponse, RedirectResponse, Response
from starlette.routing import BaseRoute, Mount, Route, Router
from starlette.staticfiles import StaticFiles

from npast.analysis.annotations import prompts_at_divergence
from npast.analysis.branches import aligned
from npast.analysis.changes import since_the_turn_before
from npast.analysis.compare import compare, verdict
from npast.errors import UserError
from npast.experiments.origins import caveats
from npast.pipeline.ages import moment_ns
from npast.protocol import derived
from npast.record import Outcome
from npast.store import NotFound, Store, StoreError, erase
from npast.store.listing import Order
from npast.web.bodies import Refusal, json_response
from npast.web.listen import Listen
from npast.web.viewer.actions import action
from npast.web.viewer.branching import branch
from npast.web.viewer.guard import Guard
from npast.web.viewer.paste import MAX_PASTE, explain_paste
from npast.web.viewer.presenting import presented, presented_report, presented_run
from npast.web.viewer.share import STATIC, shared_page

MAX_PAGE = 500
MAX_ACTIVITY = 10_000
_NEIGHBOURS = 250
# A search is always for the whole phrase, so quotes around one are no part of it.
_QUOTED = re.compile(r'^\s*["“„«]([^"“”]+)["”“»]\s*$')
_PAGES = (
    "/",
    "/g/{id:path}",
    "/c/{id:path}",
    "/r/{id}",
    "/runs",
    "/report",
    "/compare",
    "/server",
    "/explain",
)
_NO_STORE = "this server keeps no store. Start it without --no-store."


def viewer_routes(
    store_path: Path | None, listen: Listen, generates: bool = True, prefix: str = ""
) -> list[BaseRoute]:
    """`store_path` is `None` on a server that keeps no store. `generates` if it has a model."""

    def api(path: str, read: Callable[[Store, Request], Any]) -> Route:
        # Not async, so that it runs on a thread and holds up no stream.
        def endpoint(request: Request) -> Response:
            try:
                listen.check(request.headers)
                if store_path is None:
                    raise Refusal(503, _NO_STORE)
                result = read(Store(store_path), request)
            except Refusal as refusal:
                return refusal.response()
            except (NotFound, StoreError) as error:
                message = str(error).encode(errors="backslashreplace").decode()
                return Refusal(404 if isinstance(error, NotFound) else 503, message).response()
            return result if isinstance(result, Response) else json_response(result)

        return Route(f"/api{path}", endpoint)

    def delete(_: Request, id: bytes) -> dict[str, int]:
        if store_path is None:
            raise Refusal(503, _NO_STORE)
        store, name = Store(store_path), id.decode(errors="replace")
        # Its whole id, since "last" or the start of one could hit another.
        if any(run.id == name for run in store.runs(1, prefix=name)):
            return {"deleted": erase(store.path, [], [name])}
        if name not in store:
            raise NotFound(f"no generation {name!r} in {store.path}")
        return {"deleted": erase(store.path, [name])}

    def branch_here(request: Request, body: bytes) -> dict[str, object]:
        if store_path is None or not generates:
            raise Refusal(503, _NO_STORE if generates else "this server has no model to run")
        return branch(Store(store_path), prefix, request, body)

    def page(_: Request) -> Response:
        return FileResponse(STATIC / "index.html")

    about = {
        "jaeger_url": listen.jaeger_url,
        "generates": generates,
        "prefix": prefix,
        "keyed": bool(listen.api_keys),
    }
    routes = [
        *(Route(path, page) for path in _PAGES),
        api("/about", lambda _store, _request: about),
        api("/generations", _list),
        api("/generations/{id:path}", _generation),
        api("/conversation", lambda store, request: store.turns(_name(request))),
        api("/turn", _turn),
        api("/runs", lambda store, _request: list(map(presented_run, store.runs(MAX_PAGE)))),
        api("/run", _run),
        api("/report", lambda store, request: presented_report(store.report(_since(request)))),
        api("/activity", _activity),
        api("/steps", lambda store, request: store.steps_beside(_name(request), _NEIGHBOURS)),
        api("/experiments", lambda store, request: len(store.experiments_from([_name(request)]))),
        api("/compare", _compare),
        api("/share/{id:path}", _share),
        action("/delete", delete, listen),
        action("/pass", lambda _request, _body: {"pass": derived.PASS}, listen),
        action("/branch", branch_here, listen),
        action("/explain", explain_paste, listen, MAX_PASTE),
        Mount("/static", StaticFiles(directory=STATIC)),
    ]
    return [
        Route("/npast", RedirectResponse("/npast/")),
        Mount("/npast", Guard(Router(routes), listen)),
    ]


def _number(request: Request, name: str) -> int | None:
    text = request.query_params.get(name)
    if text and not (text.isascii() and text.isdecimal() and len(text) < 19):
        raise Refusal(400, f"{name} must be a whole number")
    return int(text) if text else None


def _since(request: Request) -> int | None:
    try:
        return moment_ns(text) if (text := request.query_params.get("since")) else None
    except UserError as error:
        raise Refusal(400, str(error)) from None


def _list(store: Store, request: Request) -> dict[str, Any]:
    query = request.query_params
    order: Any = query.get("sort") or "newest"
    if order not in get_args(Order):
        raise Refusal(400, f"sort must be one of {', '.join(get_args(Order))}")
    # Only the newest generations have a cursor, `before`. Other orders count their rows.
    grouped, skip = bool(query.get("grouped")), _number(request, "skip") or 0
    rows = (store.conversations if grouped else store.summaries)(
        order=order,
        search=_QUOTED.sub(r"\1", query.get("search", "")),
        model=query.get("model"),
        client=query.get("client"),
        run=query.get("run"),
        finding=query.get("finding"),
        outcome=query.get("outcome"),
        part=query.get("part"),
        since_ns=_since(request),
        before=_number(request, "before"),
        limit=skip + min(_number(request, "limit") or 50, MAX_PAGE),
    )
    return {
        "conversations" if grouped else "generations": rows[skip:],
        "models": store.models(),
        "clients": store.clients()[:MAX_PAGE],
        "findings": store.finding_codes(),
        "outcomes": get_args(Outcome),
    }


def _activity(store: Store, request: Request) -> dict[str, Any]:
    until_ms = _number(request, "until_ms")
    found = store.activity(
        MAX_ACTIVITY, after=_number(request, "after"), until_ns=until_ms and until_ms * 10**6
    )
    # A running request is drawn up to now, and the browser's clock may be another machine's.
    return asdict(found) | {"now_ms": time.time() * 1000}


def _generation(store: Store, request: Request) -> Any:
    with_prompt = request.query_params.get("prompt") != "0"
    generation = store.get(
        request.path_params["id"], start=_number(request, "start") or 0, prompt=with_prompt
    )
    return presented(generation, prompts_at_divergence(generation, store.get))


def _name(request: Request) -> str:
    return request.query_params.get("id", "")


def _run(store: Store, request: Request) -> dict[str, Any]:
    """With `model`, "last" is the newest run of that model. Alerts link to it."""
    name, model = _name(request), request.query_params.get("model")
    newest = store.runs(1, model=model) if model and name == "last" else []
    run = newest[0] if newest else store.run(name).run
    totals = store.totals(run=run.id)
    return presented_run(run, store.run_before(run)) | {"totals": totals[0] if totals else None}


def _turn(store: Store, request: Request) -> dict[str, Any]:
    """Why a turn went as it did. Its prompt, which may be megabytes, stays here."""
    generation = store.get(_name(request))
    told = ("id", "outcome", "error", "findings", "tool_calls")
    changes = since_the_turn_before(generation, store.get)
    return {name: getattr(generation, name) for name in told} | {"changes": changes}


def _compare(store: Store, request: Request) -> dict[str, Any]:
    a, b = (store.get(request.query_params.get(side, "")) for side in "ab")
    a, b = aligned(a, b, store.get)
    found = compare(a, b)
    if b.derived and (b.derived.kind, b.derived.origin) == ("replay", a.id):
        given = {name: True for name in ("grammar", "logit_bias") if getattr(b.settings, name)}
        found.doubts += caveats(a, given)
    verdicts = {"prompt": verdict(found.prompt, a, b), "output": verdict(found.output, a, b)}
    return {"a": presented(a), "b": presented(b), "comparison": found, "verdicts": verdicts}


def _share(store: Store, request: Request) -> Response:
    page = shared_page(store.get(request.path_params["id"]))
    return HTMLResponse(page, headers={"content-disposition": "attachment"})
