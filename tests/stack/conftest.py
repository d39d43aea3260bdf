import pytest

from tests.stack.services import Stack


@pytest.fixture(scope="package")
def stack(tmp_path_factory):
    with Stack(tmp_path_factory.mktemp("stack")) as stack:
        for name in ("jaeger", "collector", "alertmanager", "prometheus"):
            stack.start(name)
        yield stack
