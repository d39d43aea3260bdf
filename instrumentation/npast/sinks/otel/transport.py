"""Send an encoded OTLP request with the official exporters, as the `OTEL_*` variables say.

They take only span objects in public, so this reaches one level below. That is why
pyproject.toml holds them to one minor version.
"""

import os
from typing import Any, Protocol

from npast.errors import UserError


class Transport(Protocol):
    def send(self, request: bytes) -> bool:
        """Whether it arrived. Retries until `OTEL_EXPORTER_OTLP_TIMEOUT` has passed."""

    def close(self) -> None: ...


def _setting(name: str) -> str:
    specific = os.environ.get(f"OTEL_EXPORTER_OTLP_TRACES_{name}")
    return (specific or os.environ.get(f"OTEL_EXPORTER_OTLP_{name}", "")).strip()


def is_configured() -> bool:
    exporters = os.environ.get("OTEL_TRACES_EXPORTER", "").strip().lower() or "otlp"
    disabled = os.environ.get("OTEL_SDK_DISABLED", "").strip().lower() == "true"
    return bool(_setting("ENDPOINT")) and "otlp" in exporters and not disabled


def open_transport() -> Transport:
    protocol = _setting("PROTOCOL").lower() or "http/protobuf"
    if protocol not in ("http/protobuf", "grpc"):
        raise UserError(
            f"OTEL_EXPORTER_OTLP_PROTOCOL must be http/protobuf or grpc, not {protocol!r}"
        )
    if protocol != "grpc" and not _setting("ENDPOINT").lower().startswith(("http://", "https://")):
        raise UserError("OTEL_EXPORTER_OTLP_ENDPOINT must start with http:// or https://")
    return _Grpc() if protocol == "grpc" else _Http()


class _Http:
    def __init__(self) -> None:
        from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter

        self._client = OTLPSpanExporter()._client

    def send(self, request: bytes) -> bool:
        return self._client.export(request).success

    def close(self) -> None:
        self._client.shutdown()


class _BytesStub:
    """The generated stub, less its serialiser."""

    def __init__(self, channel: Any) -> None:
        self.Export = channel.unary_unary(
            "/opentelemetry.proto.collector.trace.v1.TraceService/Export"
        )


class _Grpc:
    def __init__(self) -> None:
        from opentelemetry.exporter.otlp.proto.grpc.trace_exporter import OTLPSpanExporter

        exporter: Any = OTLPSpanExporter()
        exporter._stub = _BytesStub
        exporter._client = _BytesStub(exporter._channel)
        exporter._translate_data = b"".join
        self._exporter = exporter

    def send(self, request: bytes) -> bool:
        return bool(self._exporter.export([request]).name == "SUCCESS")

    def close(self) -> None:
        self._exporter.shutdown()
