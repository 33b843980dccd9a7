import signal
import uuid

import pytest

pytest.register_assert_rewrite("tests.storage.contract")

# A shell's background job ignores Ctrl-C, and so would every process that the tests send it to.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(scope="session")
def s3_environment(tmp_path_factory):
    from tests.s3_server import find_server_program, run_s3_server

    if not find_server_program():
        pytest.skip("there is no S3 server: `make .tools/bin/weed` fetches one")
    with run_s3_server(tmp_path_factory.mktemp("s3")) as environment:
        yield environment


@pytest.fixture
def s3(s3_environment, monkeypatch):
    """Return an empty prefix on the S3 server."""
    for name, value in s3_environment.items():
        monkeypatch.setenv(name, value)
    return f"s3://bucket/{uuid.uuid4().hex}"


@pytest.fixture(params=["joined", "separate"])
def any_pass_count(request, monkeypatch):
    """Score several shards both ways: joined into one pass, and in a pass for each, as under Airflow."""
    if request.param != "joined":
        monkeypatch.setattr("nbayes.model.dictionary.joining.MAX_JOINED_SHARDS", 1)
