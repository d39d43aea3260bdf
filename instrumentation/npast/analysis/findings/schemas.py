"""Check arguments against a schema that a client sent, at a bounded cost."""

from collections.abc import Callable, Iterator
from contextvars import ContextVar
from functools import cache
from typing import Any, NamedTuple

from npast.record import to_json

_MOST_STEPS = 5000
# A client's regular expression can run for ever. Without it, the others could blame a good value.
_UNCHECKED = ("pattern", "not", "if", "uniqueItems", "unevaluatedProperties", "unevaluatedItems")
_before_step: ContextVar[Callable[[], None]] = ContextVar("before_step")


class Violation(NamedTuple):
    keyword: str  # One of JSON Schema's own.
    path: list[str | int]
    detail: str  # It quotes the arguments.


class _TooCostly(Exception):
    pass


def find_violation(arguments: Any, schema: Any) -> Violation | None:
    """Find the rule that the arguments break. A schema that cannot be checked gives `None`."""
    # Late, since they are slow to import and most programs call no tools.
    from jsonschema import exceptions
    from referencing import Registry

    if not isinstance(schema, dict):
        return None
    steps = 0

    def count() -> None:
        nonlocal steps
        if (steps := steps + 1) > _MOST_STEPS:
            raise _TooCostly

    _before_step.set(count)
    try:
        old = "draft-0" in str(schema.get("$schema"))
        schema = {key: value for key, value in schema.items() if key != "$schema"}
        # The first would run a pattern, and the second would switch to a validator that does.
        if any(word in to_json(schema) for word in (b'"patternProperties":', b'"$schema":')):
            return None
        # With a registry of its own, it fetches no `$ref`.
        validator = _validator(old)(schema, registry=Registry())
        errors = [
            e for e in validator.iter_errors(arguments) if e.validator != "oneOf" or e.context
        ]
        error = exceptions.best_match(errors)
    except Exception:  # A broken schema makes the library raise anything.
        return None
    if error is None:
        return None
    keyword = error.validator if error.validator in validator.VALIDATORS else "false"
    return Violation(keyword, list(error.absolute_path), error.message)


@cache
def _validator(old: bool) -> Any:
    """Make a validator class that counts its steps. That takes a millisecond, so it is cached."""
    from jsonschema import Draft7Validator, Draft202012Validator, validators

    def counted(keyword: str, check: Callable[..., Any]) -> Callable[..., Iterator[Any]]:
        def step(*arguments: Any) -> Iterator[Any]:
            _before_step.get()()
            return iter(() if keyword in _UNCHECKED else check(*arguments) or ())

        return step

    base = Draft7Validator if old else Draft202012Validator
    checks = {keyword: counted(keyword, check) for keyword, check in base.VALIDATORS.items()}
    return validators.extend(base, checks)
