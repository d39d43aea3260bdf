"""OTLP over gRPC."""

from pathlib import Path
from urllib.parse import urlparse

import grpc
from google.rpc.error_details_pb2 import RetryInfo

from npast.sinks.otel import endpoint
from npast.sinks.otel.endpoint import Undelivered

_METHOD = "/opentelemetry.proto.collector.trace.v1.TraceService/Export"
_TRANSIENT = (
    "ABORTED CANCELLED DATA_LOSS DEADLINE_EXCEEDED OUT_OF_RANGE RESOURCE_EXHAUSTED UNAVAILABLE"
)
_COMPRESSIONS = {"gzip": grpc.Compression.Gzip, "deflate": grpc.Compression.Deflate}
_OPTIONS = [
    ("grpc.primary_user_agent", endpoint.USER_AGENT),
    # Or a receiver that is back after an outage would go untried for up to two minutes.
    ("grpc.max_reconnect_backoff_ms", 1000),
]


class GrpcClient:
    def __init__(self) -> None:
        address = endpoint.setting("ENDPOINT")
        url = urlparse(address)
        target = url.netloc or address
        insecure = endpoint.setting("INSECURE").lower() or str(url.scheme == "http").lower()
        compression = _COMPRESSIONS.get(endpoint.compression())
        if insecure == "true" and url.scheme != "https":
            self._channel = grpc.insecure_channel(target, _OPTIONS, compression)
        else:
            self._channel = grpc.secure_channel(target, _credentials(), _OPTIONS, compression)
        self._export = self._channel.unary_unary(_METHOD)  # With no serialiser, it takes bytes.
        self._metadata = tuple(endpoint.headers().items())

    def post(self, request: bytes, timeout: float) -> bytes:
        try:
            return bytes(self._export(request, timeout=timeout, metadata=self._metadata))
        except grpc.RpcError as error:
            code = error.code().name
            advice = dict(error.trailing_metadata() or ()).get("google.rpc.retryinfo-bin", b"")
            wait = RetryInfo.FromString(advice).retry_delay.ToTimedelta().total_seconds()
            raise Undelivered(f"failed with {code}", code in _TRANSIENT.split(), wait) from error

    def close(self) -> None:
        self._channel.close()


def _credentials() -> grpc.ChannelCredentials:
    files = (path and Path(path).read_bytes() for path in endpoint.tls_files())
    return endpoint.provided_credentials("GRPC") or grpc.ssl_channel_credentials(*files)
