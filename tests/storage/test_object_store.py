import os

import obstore
import pytest

from nbayes import storage
from nbayes.errors import ClusterError
from nbayes.storage import object_store
from nbayes.storage.base import ObjectStoreCredentials
from nbayes.storage.object_store import ObjectFileSystem
from tests.s3_server import KEY, SECRET
from tests.storage.contract import CONTENT, FileSystemContract, write_file
from tests.support import generate_documents, run_cli, write_tsv


@pytest.fixture
def directory(s3):
    return s3


class TestS3(FileSystemContract):
    HAS_PERMISSIONS = False

    def test_large_object_is_copied_in_parts(self, directory, monkeypatch):
        monkeypatch.setattr(object_store, "MAX_COPY_BYTES", 1)
        storage.link_or_copy(write_file(f"{directory}/a", CONTENT * 7), f"{directory}/b")
        with storage.open(f"{directory}/b") as stream:
            assert b"".join(iter(lambda: stream.read(1 << 20), b"")) == CONTENT * 7

    def test_stream_fails_if_object_is_replaced(self, directory):
        with storage.open(path := write_file(f"{directory}/a", CONTENT)) as stream:
            stream.read(5)
            write_file(path, CONTENT[::-1])
            with pytest.raises(FileNotFoundError):
                stream.read()

    def test_exclusive_create_survives_lost_response(self, directory, monkeypatch):
        write_file(f"{directory}/first", b"", overwrite=False)
        original_put = obstore.put
        monkeypatch.setattr(
            obstore, "put", lambda *args, **kwargs: [original_put(*args, **kwargs) for _ in range(2)]
        )
        assert storage.exists(write_file(f"{directory}/a", b"ours", overwrite=False))

    def test_store_without_conditional_put_is_rejected(self, directory, monkeypatch):
        original_put = obstore.put
        monkeypatch.setattr(obstore, "put", lambda *args, **_: original_put(*args))
        filesystem = ObjectFileSystem("s3://bucket", None)
        with (
            pytest.raises(ClusterError, match="If-None-Match"),
            filesystem.create(f"{directory}/a", overwrite=False),
        ):
            pass
        assert not storage.exists(directory)


def test_profile_credentials_are_used_and_never_shown(s3, tmp_path):
    data = write_tsv(tmp_path / "a.tsv", generate_documents(0, 50))
    endpoint = os.environ["AWS_ENDPOINT_URL"]
    profile = f"[profile lake]\nregion=us-east-1\nendpoint_url={endpoint}\naws_access_key_id={KEY}\n"
    environment = {name: value for name, value in os.environ.items() if not name.startswith("AWS_")}
    environment |= {
        "AWS_PROFILE": "lake",
        "AWS_CONFIG_FILE": str(tmp_path / "config"),
        "AWS_EC2_METADATA_DISABLED": "true",
    }
    for secret, model, expected_message in (
        (SECRET, s3, "is now current"),
        ("wrong-4711", s3, "Access is denied"),
        (SECRET, "s3://nowhere/m", "bucket"),
    ):
        (tmp_path / "config").write_text(f"{profile}aws_secret_access_key={secret}\n")
        result = run_cli("train", data, "--model", model, env=environment)
        assert (expected_message in result.stderr, secret in result.stderr) == (True, False), result.stderr
    assert SECRET not in repr(ObjectStoreCredentials(KEY, SECRET))
