"""Share a generation's events out among spans that receivers and trace stores accept.

Both lose an oversized span whole. The request's span takes findings and shifts, then the prompt,
then tokens. What does not fit goes on in its children.
"""

import sys
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from msgspec.structs import replace

from npast.errors import UserError
from npast.pipeline import health
from npast.pipeline.options import SpanPrompt, env_int
from npast.record import Generation, Token
from npast.sinks.otel import attributes, events
from npast.sinks.otel.attributes import Attributes
from npast.sinks.otel.events import SpanEvent
from npast.sinks.otel.prompts import prompt_events
from npast.sinks.otel.token_wire import encode_token
from npast.sinks.otel.wire import encode_event

CHILD_NAME = "tokens"
_RESERVE = 64 * 1024  # Bytes kept free for a span's attributes and its resource.
_LARGEST_TOKEN = 60_000  # Bytes. Past this, its alternatives would cost Badger the whole span.

_Source = Token | SpanEvent  # A token's event is made only if the SDK needs it.


@dataclass(frozen=True)
class Budget:
    max_bytes: int = 4_000_000  # OTLP receivers take 4 MiB over gRPC.
    max_fields: int = 90_000  # Badger indexes every field of a span in one transaction.
    max_events: int = sys.maxsize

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


@dataclass
class EventGroup:
    """The events of one span, each both as what it is made from and as protobuf."""

    sources: list[_Source] = field(default_factory=list)
    encoded: list[bytes] = field(default_factory=list)
    size: int = 0
    fields: int = 0


class ChildSpan(NamedTuple):
    group: EventGroup
    start_ns: int
    end_ns: int
    attributes: Attributes


class SpanTree:
    """A generation's span, and child spans for the events that it has no room for."""

    def __init__(
        self,
        generation: Generation,
        extent: SpanPrompt,
        budget: Budget,
        chat: Attributes | None = None,
    ) -> None:
        self._chat = chat or {}
        self._generation = generation
        self._budget = budget
        self.main = EventGroup(size=sum(len(str(value).encode()) for value in self._chat.values()))
        self._groups = [self.main]
        self._shed: dict[str, int] = {}
        self.start_ns, self.end_ns = attributes.span_times(generation)

        markers = events.marker_events(generation, self.start_ns)
        for event in (*markers, *prompt_events(generation, self.start_ns, extent)):
            self._add(event, encode_event(event), len(event.attributes))
        for token in generation.tokens:
            encoded, count = encode_token(token, self.start_ns)
            if len(encoded) > _LARGEST_TOKEN and token.top:
                self._count_shed("alternatives")
                token = replace(token, top=())
                encoded, count = encode_token(token, self.start_ns)
            self._add(token, encoded, count)
        # The markers got their room first, and are read last.
        first = len(markers)
        self.main.sources = self.main.sources[first:] + self.main.sources[:first]
        self.main.encoded = self.main.encoded[first:] + self.main.encoded[:first]
        self.children = [self._child(group) for group in self._groups[1:]]

    def attributes(self) -> Attributes:
        """Return the attributes of the request's span."""
        values = attributes.span_attributes(self._generation) | self._chat
        if self.children:
            values["npast.child_spans"] = len(self.children)
        for kind, count in self._shed.items():
            values |= {"npast.shed": True, f"npast.shed.{kind}": count}
        return values

    def events(self, group: EventGroup) -> Iterator[SpanEvent]:
        return map(self._event, group.sources)

    def lose(self, child: ChildSpan) -> None:
        """Count the events of a child that will not be sent."""
        for source in child.group.sources:
            if isinstance(source, Token):
                self._count_shed("tokens")
            else:
                self._count_shed("prompt_events" if source.name == "prompt" else "markers")

    def _add(self, source: _Source, encoded: bytes, attribute_count: int) -> None:
        group, budget = self._groups[-1], self._budget
        fields = attribute_count + 1  # Jaeger turns an event's name into one more.
        if group.sources and (
            group.size + len(encoded) > budget.max_bytes - _RESERVE
            or group.fields + fields > budget.max_fields
            or len(group.sources) >= budget.max_events
        ):
            self._groups.append(group := EventGroup())
        group.sources.append(source)
        group.encoded.append(encoded)
        group.size += len(encoded)
        group.fields += fields

    def _child(self, group: EventGroup) -> ChildSpan:
        # No `gen_ai.*`, or a back end would count it as one more call of the model.
        values: Attributes = {"npast.id": self._generation.id}
        if tokens := [source for source in group.sources if isinstance(source, Token)]:
            values["npast.tokens.first"] = tokens[0].index
            values["npast.tokens.last"] = tokens[-1].index
        start_ns, end_ns = sorted(self._event(group.sources[at]).time_ns for at in (0, -1))
        return ChildSpan(group, start_ns, end_ns, values)

    def _event(self, source: _Source) -> SpanEvent:
        return events.token_event(source, self.start_ns) if isinstance(source, Token) else source

    def _count_shed(self, kind: str) -> None:
        self._shed[kind] = self._shed.get(kind, 0) + 1
        health.drop("span_budget", kind)
