"""Everything under `/npast/`."""

from pathlib import Path

from starlette.responses import RedirectResponse
from starlette.routing import BaseRoute, Mount, Route
from starlette.staticfiles import StaticFiles

from npast.web.listen import Listen


def viewer_routes(store_path: Path | None, listen: Listen) -> list[BaseRoute]:
    """The viewer's routes. `store_path` is `None` on a server that keeps no store."""
    files = StaticFiles(directory=Path(__file__).with_name("static"), html=True)
    return [Route("/npast", RedirectResponse("/npast/")), Mount("/npast", files)]
