import os

import pytest
from hypothesis import settings

from npast import health

settings.register_profile("npast", derandomize=True, deadline=None, database=None, max_examples=100)
settings.load_profile("npast")

# The developer's own endpoint and settings must reach no test, nor any process that one starts.
for name in list(os.environ):
    if name.startswith(("OTEL_", "NPAST_")) and not name.startswith(("NPAST_TEST_", "NPAST_CACHE")):
        del os.environ[name]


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
def model_path():
    """The real demo model, as a GGUF file."""
    from npast.demo.model import demo_model

    return demo_model()
