"""An OTLP receiver on loopback, with the size limits of a real one."""

import ssl
import threading
import zlib
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import grpc
from opentelemetry.proto.collector.trace.v1 import trace_service_pb2 as messages
from opentelemetry.proto.collector.trace.v1 import trace_service_pb2_grpc as services

MAX_BYTES = 4 * 1024 * 1024


def _value(value):
    if value.HasField("array_value"):
        return [_value(element) for element in value.array_value.values]
    return getattr(value, value.WhichOneof("value"))


def _attributes(holder):
    return {pair.key: _value(pair.value) for pair in holder.attributes}


class Span:
    def __init__(self, message, resource):
        self.message = message
        self.name = message.name
        self.trace_id = message.trace_id.hex()
        self.attributes = _attributes(message)
        self.resource = _attributes(resource)

    def events(self, name):
        return [_attributes(event) for event in self.message.events if event.name == name]


class Receiver:
    """Set `status` to refuse, or clear `answering` to hang. `script` holds statuses for the next
    requests, and `rejected` is how many spans of each request it says it did not take."""

    def __init__(self):
        self.bodies = []
        self.headers = []
        self.status = 200
        self.script = []
        self.rejected = 0
        self.answering = threading.Event()
        self.answering.set()
        self.env = {}

    def next_status(self):
        return self.script.pop(0) if self.script else self.status

    def response(self):
        partial = {"rejected_spans": self.rejected} if self.rejected else None
        return messages.ExportTraceServiceResponse(partial_success=partial)

    def events(self, name):
        """Those of all spans, in the order of arrival."""
        return [event for span in self.spans for event in span.events(name)]

    @property
    def spans(self):
        return [
            Span(span, resource.resource)
            for body in list(self.bodies)
            for resource in messages.ExportTraceServiceRequest.FromString(body).resource_spans
            for scope in resource.scope_spans
            for span in scope.spans
        ]


@contextmanager
def http_receiver(tls=None):
    receiver = Receiver()

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers["content-length"]))
            if encoding := self.headers["content-encoding"]:
                body = zlib.decompress(body, {"gzip": 31, "deflate": 15}[encoding])
            receiver.answering.wait()
            status = 413 if len(body) > MAX_BYTES else receiver.next_status()
            if status == 200:
                receiver.bodies.append(body)
                receiver.headers.append(self.headers)
                receiver.path = self.path
            self.send_response(status)
            answer = receiver.response().SerializeToString()
            self.send_header("content-length", str(len(answer)))
            if 300 <= status < 400:
                self.send_header("location", self.path)
            self.end_headers()
            self.wfile.write(answer)

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.handle_error = lambda *_: None  # A client that gave up on a hung receiver.
        if tls:
            context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cafile=tls.certificate)
            context.load_cert_chain(tls.certificate, tls.key)
            context.verify_mode = ssl.CERT_REQUIRED
            server.socket = context.wrap_socket(server.socket, server_side=True)
        receiver.url = f"http{'s' * bool(tls)}://127.0.0.1:{server.server_port}"
        receiver.env = {"OTEL_EXPORTER_OTLP_ENDPOINT": receiver.url}
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        try:
            yield receiver
        finally:
            receiver.answering.set()
            server.shutdown()


@contextmanager
def grpc_receiver(tls=None):
    receiver = Receiver()

    def export(request, context):
        if (status := receiver.next_status()) != 200:
            codes = {503: grpc.StatusCode.UNAVAILABLE, 401: grpc.StatusCode.UNAUTHENTICATED}
            context.abort(codes[status], "refused")
        receiver.headers.append(dict(context.invocation_metadata()))
        receiver.bodies.append(request.SerializeToString())
        return receiver.response()

    server = grpc.server(ThreadPoolExecutor(2))  # Its default limit is MAX_BYTES.
    services.add_TraceServiceServicer_to_server(SimpleNamespace(Export=export), server)
    if tls:
        key, certificate = tls.key.read_bytes(), tls.certificate.read_bytes()
        credentials = grpc.ssl_server_credentials([(key, certificate)], certificate, True)
        receiver.url = f"https://127.0.0.1:{server.add_secure_port('127.0.0.1:0', credentials)}"
    else:
        receiver.url = f"http://127.0.0.1:{server.add_insecure_port('127.0.0.1:0')}"
    receiver.env = {"OTEL_EXPORTER_OTLP_ENDPOINT": receiver.url}
    receiver.env["OTEL_EXPORTER_OTLP_PROTOCOL"] = "grpc"
    server.start()
    try:
        yield receiver
    finally:
        server.stop(0).wait()
