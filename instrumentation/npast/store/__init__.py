"""Generations kept in one SQLite file: `StoreSink` writes them and `Store` reads them."""

from npast.store.database import StoreError
from npast.store.reader import NotFound, Store
from npast.store.rows import Summary
from npast.store.sink import StoreSink

__all__ = ["NotFound", "Store", "StoreError", "StoreSink", "Summary"]
