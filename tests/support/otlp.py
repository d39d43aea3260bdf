"""An OTLP receiver on loopback, with the size limits of a real one."""

import threading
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
    """Set `status` to refuse, or clear `answering` to hang."""

    def __init__(self):
        self.bodies = []
        self.headers = []
        self.status = 200
        self.answering = threading.Event()
        self.answering.set()
        self.env = {}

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
def http_receiver():
    receiver = Receiver()

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers["content-length"]))
            receiver.answering.wait()
            status = 413 if len(body) > MAX_BYTES else receiver.status
            if status == 200:
                receiver.bodies.append(body)
                receiver.headers.append(self.headers)
            self.send_response(status)
            self.send_header("content-length", "0")
            self.end_headers()

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.handle_error = lambda *_: None  # A client that gave up on a hung receiver.
        receiver.url = f"http://127.0.0.1:{server.server_port}"
        receiver.env = {"OTEL_EXPORTER_OTLP_ENDPOINT": receiver.url}
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        try:
            yield receiver
        finally:
            receiver.answering.set()
            server.shutdown()


@contextmanager
def grpc_receiver():
    receiver = Receiver()

    def export(request, _context):
        receiver.bodies.append(request.SerializeToString())
        return messages.ExportTraceServiceResponse()

    server = grpc.server(ThreadPoolExecutor(2))  # Its default limit is MAX_BYTES.
    services.add_TraceServiceServicer_to_server(SimpleNamespace(Export=export), server)
    receiver.url = f"http://127.0.0.1:{server.add_insecure_port('127.0.0.1:0')}"
    receiver.env = {"OTEL_EXPORTER_OTLP_ENDPOINT": receiver.url}
    receiver.env["OTEL_EXPORTER_OTLP_PROTOCOL"] = "grpc"
    server.start()
    try:
        yield receiver
    finally:
        server.stop(0).wait()
