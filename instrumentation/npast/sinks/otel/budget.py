"""Fit a span's events to what the transport and the trace store accept.

Both lose an oversized span whole. Room goes first to findings, shifts and the start of the prompt,
then to tokens, the rest of the prompt, and last to alternatives.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

from npast.errors import UserError
from npast.pipeline.options import env_int
from npast.record import Generation
from npast.sinks.otel import wire
from npast.sinks.otel.attributes import Attributes
from npast.sinks.otel.events import (
    Event,
    marker_events,
    prompt_events,
    token_event,
    top_attributes,
)

_RESERVE = 64 * 1024  # For the span's own attributes and its resource.
_FRAME = 4  # The tag and length before an event.
_STRIDE = 16  # Tokens between two pauses.


@dataclass(frozen=True)
class Budget:
    max_bytes: int = 4_000_000  # OTLP receivers take 4 MiB over gRPC.
    max_fields: int = 90_000  # Badger indexes every field of a span in one transaction.

    @classmethod
    def from_env(cls) -> "Budget":
        budget = cls(
            env_int("NPAST_SPAN_MAX_BYTES", cls.max_bytes),
            env_int("NPAST_SPAN_MAX_FIELDS", cls.max_fields),
        )
        if budget.max_bytes < 2 * _RESERVE:
            raise UserError(f"NPAST_SPAN_MAX_BYTES must be at least {2 * _RESERVE}")
        if budget.max_fields < 100:
            raise UserError("NPAST_SPAN_MAX_FIELDS must be at least 100")
        return budget


class Fit:
    """The events of a generation that are within a budget. `pause` is called between slices."""

    def __init__(
        self,
        generation: Generation,
        start_ns: int,
        budget: Budget,
        pause: Callable[[], None] = lambda: None,
    ) -> None:
        self._generation = generation
        self._start_ns = start_ns
        self._pause = pause
        self._bytes = budget.max_bytes - _RESERVE
        self._fields = budget.max_fields

        prompts = prompt_events(generation, start_ns)
        markers = marker_events(generation, start_ns)
        self._prompts = self._take_events(prompts[:1])
        self._markers = self._take_events(markers)
        self._tokens = self._take_tokens()
        self._prompts += self._take_events(prompts[1:])
        self._with_top = self._take_alternatives()

        tokens = generation.tokens
        shed = {
            "alternatives": sum(bool(token.top) for token in tokens) - len(self._with_top),
            "prompt_events": len(prompts) - len(self._prompts),
            "tokens": len(tokens) - len(self._tokens),
            "markers": len(markers) - len(self._markers),
        }
        self.shed = {kind: count for kind, count in shed.items() if count}
        self.dropped_events = sum(shed.values()) - shed["alternatives"]
        self.size = budget.max_bytes - _RESERVE - self._bytes

    def shed_attributes(self) -> Attributes:
        counts: Attributes = {f"npast.shed.{kind}": count for kind, count in self.shed.items()}
        return counts | {"npast.shed": True} if counts else {}

    def encoded(self) -> list[bytes]:
        """The events, framed for `wire.encode_request`."""
        prompts, markers = ([body for _, body in part] for part in (self._prompts, self._markers))
        bodies = [*prompts, *self._tokens.values(), *markers]
        return [wire.frame_event(bodies[index]) for index in self._paced(range(len(bodies)), 256)]

    def events(self) -> Iterator[Event]:
        """The same events, for the SDK."""
        yield from (event for event, _ in self._prompts)
        for index in self._tokens:
            token = self._generation.tokens[index]
            event = token_event(token, self._start_ns)
            if index in self._with_top:
                event.attributes.update(top_attributes(token))
            yield event
        yield from (event for event, _ in self._markers)

    def _take(self, size: int, fields: int) -> bool:
        if size > self._bytes or fields > self._fields:
            return False
        self._bytes -= size
        self._fields -= fields
        return True

    def _encode(self, event: Event) -> bytes | None:
        body = wire.encode_body(event)
        # Jaeger turns an event's name into one more field.
        return body if self._take(len(body) + _FRAME, len(event.attributes) + 1) else None

    def _take_events(self, events: list[Event]) -> list[tuple[Event, bytes]]:
        taken = []
        for index in self._paced(range(len(events)), 1):
            if (body := self._encode(events[index])) is None:
                break
            taken.append((events[index], body))
        return taken

    def _take_tokens(self) -> dict[int, bytes]:
        """From both ends inwards: how an answer began and ended says more than its middle."""
        tokens = self._generation.tokens
        taken = {}
        for step in self._paced(range(len(tokens)), _STRIDE):
            index = len(tokens) - 1 - step // 2 if step % 2 else step // 2
            if (body := self._encode(token_event(tokens[index], self._start_ns))) is None:
                break
            taken[index] = body
        return {index: taken[index] for index in sorted(taken)}

    def _take_alternatives(self) -> set[int]:
        kept = list(self._tokens)
        taken = set()
        for step in self._paced(range(len(kept)), _STRIDE):
            index = kept[step]
            if attributes := top_attributes(self._generation.tokens[index]):
                extra = wire.encode_attributes(attributes)
                if not self._take(len(extra), len(attributes)):
                    break
                self._tokens[index] += extra
                taken.add(index)
        return taken

    def _paced(self, steps: range, stride: int) -> Iterator[int]:
        for step in steps:
            if step and not step % stride:
                self._pause()
            yield step
