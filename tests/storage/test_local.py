import errno
import os

import pytest

from nbayes import storage
from nbayes.storage.local import LOCK_FILE
from tests.storage.contract import FileSystemContract, write_file


@pytest.fixture
def directory(tmp_path):
    return f"{tmp_path}/directory"


class TestLocalDisk(FileSystemContract):
    def test_symbolic_link_shares_identity_and_is_removed_alone(self, directory, tmp_path):
        write_file(f"{directory}/a", b"text")
        (link := tmp_path / "link").symlink_to(directory)
        for name in ("a", "missing"):
            assert storage.get_identity(f"{link}/{name}") == storage.get_identity(f"{directory}/{name}")
        storage.remove(str(link))
        assert (link.is_symlink(), self.read_files(directory)) == (False, {"a": b"text"})


class TestLocalDiskWithoutHardLinks(FileSystemContract):
    INTERNAL_FILE_NAMES = (LOCK_FILE,)

    @pytest.fixture(autouse=True)
    def no_hard_links(self, monkeypatch):
        def raise_permission_error(*_, **__):
            raise OSError(errno.EPERM, os.strerror(errno.EPERM))

        monkeypatch.setattr(os, "link", raise_permission_error)
