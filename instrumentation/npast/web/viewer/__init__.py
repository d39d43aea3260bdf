"""The web viewer: a static page, and the JSON that it reads from the store."""

from npast.web.viewer.routes import viewer_routes

__all__ = ["viewer_routes"]
