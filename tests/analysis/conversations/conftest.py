import pytest

from tests.analysis.conversations.engine import Engine


@pytest.fixture
def engine():
    engine = Engine()
    yield engine
    engine.recorder.close()
