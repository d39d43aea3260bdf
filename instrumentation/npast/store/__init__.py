"""Generations kept in one SQLite file: `StoreSink` writes them and `Store` reads them."""

from npast.store.conversations import Conversation, ConversationTurns
from npast.store.database import StoreError
from npast.store.erasing import erase
from npast.store.reader import NotFound, Store
from npast.store.sink import StoreSink
from npast.store.summary import Summary
from npast.store.totals import Totals

__all__ = [
    "Conversation",
    "ConversationTurns",
    "NotFound",
    "Store",
    "StoreError",
    "StoreSink",
    "Summary",
    "Totals",
    "erase",
]
