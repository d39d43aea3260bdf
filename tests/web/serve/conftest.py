import pytest

from tests.support.servers import npast_server


@pytest.fixture(scope="package")
def server(model_path, tmp_path_factory):
    db = tmp_path_factory.mktemp("serve") / "npast.db"
    with npast_server("serve", model_path, "--threads", 1, "--n-ctx", 1024, db=db) as server:
        yield server
