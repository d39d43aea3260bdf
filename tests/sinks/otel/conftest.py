import pytest

from npast.assembly import build_recorder
from npast.pipeline.options import Options
from tests.support import otlp as receivers


@pytest.fixture
def send():
    """Records generations as if they were live, and waits for their spans."""

    def send(*generations, headers=None, tracer_provider=None, **options):
        recorder = build_recorder(Options(**options), tracer_provider=tracer_provider)
        for generation in generations:
            recorder.start(generation, headers).finish(generation.outcome, generation.error)
        recorder.close(120)

    return send


@pytest.fixture(params=["http", "grpc"])
def make_receiver(request):
    return getattr(receivers, f"{request.param}_receiver")


@pytest.fixture
def receiver(make_receiver, monkeypatch):
    with make_receiver() as receiver:
        for name, value in receiver.env.items():
            monkeypatch.setenv(name, value)
        yield receiver
