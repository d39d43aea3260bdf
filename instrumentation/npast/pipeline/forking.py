"""Let objects with threads and locks start afresh in a forked child."""

import os
from typing import Protocol
from weakref import WeakSet


class Resettable(Protocol):
    def after_fork(self) -> None: ...


_objects: WeakSet[Resettable] = WeakSet()


def reset_after_fork(instance: Resettable) -> None:
    """Call `instance.after_fork()` in every child, for as long as the instance lives."""
    _objects.add(instance)


def _reset_all() -> None:
    for instance in list(_objects):
        instance.after_fork()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_reset_all)
