"""Send encoded OTLP requests, as the `OTEL_*` variables say.

The official exporters take only span objects, and do not tell what a receiver rejected. So npast
posts its own bytes with the clients that they use.
"""

import random
import threading
import time
from typing import Protocol

from google.protobuf.message import DecodeError
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceResponse

from npast.errors import UserError
from npast.pipeline import health
from npast.sinks.otel import endpoint
from npast.sinks.otel.endpoint import Undelivered, is_configured

__all__ = ["Transport", "Undelivered", "is_configured", "open_transport"]

_FIRST_BACKOFF = 1.0
_RETRIES = 5


class OtlpClient(Protocol):
    def post(self, request: bytes, timeout: float) -> bytes:
        """Try once. Return the response's body, or raise `Undelivered`."""

    def close(self) -> None: ...


class Transport:
    def __init__(self, client: OtlpClient) -> None:
        self._client = client
        self._timeout = endpoint.timeout()
        self._closed = threading.Event()

    def send(self, request: bytes) -> int:
        """Return how many spans the receiver rejected. Raise `Undelivered` if it took none, after
        retries for as long as `OTEL_EXPORTER_OTLP_TIMEOUT` allows."""
        deadline = time.monotonic() + self._timeout
        failures: list[Undelivered] = []
        while True:
            try:
                return self._attempt(request, deadline)
            except Undelivered as error:
                # A retry gets only the time that is left, so running out of it is not the cause.
                if failures and time.monotonic() >= deadline:
                    raise failures[-1] from error
                backoff = _FIRST_BACKOFF * 2 ** len(failures) * random.uniform(0.8, 1.2)
                wait = error.retry_after or backoff
                hopeless = not error.transient or time.monotonic() + wait >= deadline
                if hopeless or len(failures) == _RETRIES or self._closed.wait(wait):
                    raise
                failures.append(error)

    def close(self) -> None:
        self._closed.set()
        self._client.close()

    def _attempt(self, request: bytes, deadline: float) -> int:
        body = self._client.post(request, max(deadline - time.monotonic(), 0.001))
        try:
            partial = ExportTraceServiceResponse.FromString(body).partial_success
        except DecodeError:  # Some receivers answer a success with a body that is not protobuf.
            return 0
        if partial.error_message:  # It could quote a span.
            health.log.debug("npast: the OTLP endpoint says: %s", partial.error_message)
        return max(partial.rejected_spans, 0)


def open_transport() -> Transport:
    protocol = endpoint.setting("PROTOCOL").lower() or "http/protobuf"
    if protocol == "grpc":
        from npast.sinks.otel.over_grpc import GrpcClient

        return Transport(GrpcClient())
    if protocol == "http/protobuf":
        from npast.sinks.otel.over_http import HttpClient

        return Transport(HttpClient())
    raise UserError(f"OTEL_EXPORTER_OTLP_PROTOCOL must be http/protobuf or grpc, not {protocol!r}")
