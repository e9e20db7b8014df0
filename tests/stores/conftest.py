"""The servers. Each test gets its own, empty."""

import pytest

from tests.stores import servers


@pytest.fixture
def redis(tmp_path_factory):
    server = servers.Redis(tmp_path_factory.mktemp("redis"))
    try:
        server.start()
        yield server
    finally:
        server.stop()


@pytest.fixture
def postgres():
    with servers.postgres("clickgate", "airflow") as addresses:
        yield addresses


@pytest.fixture
def bucket(monkeypatch):
    with servers.s3("clicks") as variables:
        for name, value in variables.items():
            monkeypatch.setenv(name, value)
        monkeypatch.delenv("AWS_PROFILE", raising=False)
        import s3fs

        s3fs.S3FileSystem.clear_instance_cache()  # an earlier test's client knows an earlier port
        yield "s3://clicks"
