import os
import signal

import pytest
from hypothesis import settings

from npast.pipeline import health

settings.register_profile("npast", derandomize=True, deadline=None, database=None, max_examples=100)
settings.load_profile("npast")

# The developer's own endpoint and settings must reach no test, nor any process that one starts.
for name in list(os.environ):
    if name.startswith(("OTEL_", "NPAST_")) and not name.startswith(("NPAST_TEST_", "NPAST_CACHE")):
        del os.environ[name]

# A background job starts with SIGINT ignored. Children would inherit that, but not a handler.
if signal.getsignal(signal.SIGINT) == signal.SIG_IGN:
    signal.signal(signal.SIGINT, lambda *_: None)


@pytest.fixture(scope="session", autouse=True)
def _never_the_users_store(tmp_path_factory):
    os.environ["NPAST_DB"] = str(tmp_path_factory.mktemp("store") / "npast.db")


@pytest.fixture(autouse=True)
def _fresh_health(monkeypatch):
    """Telemetry failures raise, unless a test of faults sets `health.strict` back."""
    monkeypatch.setattr(health, "strict", True)
    health._dropped.clear()
    health._warned.clear()


@pytest.fixture(scope="session")
def model_path(tmp_path_factory):
    """The real demo model, as a GGUF file."""
    from npast.demo.model import demo_model
    from tests.support.jitter import jittered

    if seed := os.environ.get("NPAST_TEST_JITTER"):
        return jittered(demo_model(), tmp_path_factory.mktemp("model"), int(seed))
    return demo_model()


@pytest.fixture(scope="session")
def load(model_path):
    """Makes a `Llama`. One thread, so that tests can share a small machine."""
    from llama_cpp import Llama

    defaults = {"n_ctx": 512, "n_threads": 1, "n_threads_batch": 1, "verbose": False}
    return lambda path=model_path, **settings: Llama(str(path), **defaults | settings)


@pytest.fixture(scope="session")
def _shared_llama(load):
    return load()


@pytest.fixture
def llama(_shared_llama):
    _shared_llama.reset()
    return _shared_llama


@pytest.fixture
def captured():
    """Traces every `Llama`, into a list of finished generations."""
    from npast.pipeline.pipeline import LocalPipeline
    from npast.pipeline.recorder import Recorder
    from npast.sources.python import patches
    from tests.support.records import Finished, MemorySink

    recorder = Recorder(LocalPipeline([MemorySink()]))
    patches.patch(recorder)
    yield Finished(recorder)
    patches.unpatch()
    recorder.close()


@pytest.fixture
def otlp(monkeypatch):
    """A receiver, which this process and its children are set to use."""
    from tests.support.otlp import http_receiver

    with http_receiver() as receiver:
        monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", receiver.url)
        yield receiver


@pytest.fixture
def db(tmp_path):
    return tmp_path / "npast.db"
