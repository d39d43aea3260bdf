import pytest

from tests.support.fake_upstream import fake_upstream
from tests.support.servers import npast_server


@pytest.fixture(scope="package")
def upstream():
    with fake_upstream() as process:
        yield process


@pytest.fixture
def proxy(upstream, db):
    """Starts a real `npast proxy` before an upstream that needs no time to answer."""
    return lambda *own, **settings: npast_server("proxy", upstream.url, *own, db=db, **settings)
