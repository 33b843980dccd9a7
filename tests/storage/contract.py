"""The contract tests that every file system must pass.

To test one, subclass `FileSystemContract` and provide the fixture `directory`: an unused path on it.
"""

import os
import random
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from nbayes import storage
from nbayes.storage.base import EVERYONE, OWNER

CONTENT = random.Random(0).randbytes(3_000_000)
SPECIAL_NAMES = ["#LATEST", "a b+c", "100%25", "a%", "x;y,z=[1]", "what?&op=DELETE", "新闻.txt"]


def write_file(path, content, **options):
    with storage.create(path, **options) as stream:
        stream.write(content)
    return path


class FileSystemContract:
    INTERNAL_FILE_NAMES = ()  # files that the file system may leave in a directory, such as locks
    HAS_PERMISSIONS = True

    @pytest.fixture
    def filesystem(self, directory):
        return storage.get_filesystem(directory)

    def read_files(self, directory):
        """Return every file's content by name, including any leftover temporary file."""
        children = {storage.get_name(child.path): child for child in storage.list_directory(directory)}
        return {
            name: bytes(storage.read(child.path, 0, child.size))
            for name, child in children.items()
            if name not in self.INTERNAL_FILE_NAMES
        }

    def test_stat_describes_files_and_directories(self, filesystem, directory):
        file = filesystem.stat(path := write_file(f"{directory}/deep/down/a", b"abc"))
        assert file[:3] == (path, False, 3)
        assert file.modified == pytest.approx(time.time(), abs=60)
        assert filesystem.stat(f"{directory}/deep")[:2] == (f"{directory}/deep", True)

    def test_overwrite_changes_change_token(self, filesystem, directory):
        before = filesystem.stat(write_file(f"{directory}/a", b"old"))
        assert filesystem.stat(f"{directory}/a") == before
        time.sleep(0.02)  # A disk's clock may tick only every few milliseconds.
        assert filesystem.stat(write_file(f"{directory}/a", b"new")).change_token != before.change_token

    def test_identity_is_equal_only_for_the_same_file(self, filesystem, directory):
        write_file(f"{directory}/a", b"same")
        write_file(f"{directory}/b", b"same")
        names = ["a", "b", "missing", "also missing"]
        identities = [filesystem.get_identity(f"{directory}/{name}") for name in names]
        assert len({*identities, filesystem.get_identity(directory)}) == 5
        assert [
            filesystem.get_identity(storage.make_absolute(f"{directory}//./{name}")) for name in names
        ] == identities

    def test_list_directory_returns_direct_children(self, filesystem, directory):
        paths = [write_file(f"{directory}/.hidden", b""), write_file(f"{directory}/a", b"abc")]
        write_file(f"{directory}/below/b", b"")
        *files, subdirectory = sorted(filesystem.list_directory(directory))
        assert files == [filesystem.stat(path) for path in paths]
        assert subdirectory[:2] == (f"{directory}/below", True)

    def test_read_stops_at_end_of_file(self, filesystem, directory):
        path = write_file(f"{directory}/a", b"0123456789")
        for offset, length in [(0, 10), (2, 3), (8, 5), (10, 1), (99, 1), (3, 0)]:
            assert filesystem.read(path, offset, length) == b"0123456789"[offset : offset + length]
        assert filesystem.read(write_file(f"{directory}/empty", b""), 0, 5) == b""
        assert (
            filesystem.read(write_file(f"{directory}/large", CONTENT), 1_234_567, 99_999)
            == CONTENT[1_234_567:][:99_999]
        )

    @pytest.mark.parametrize("size", [0, 1000])
    def test_fetch_returns_content_and_change_token(self, filesystem, directory, size):
        path = write_file(f"{directory}/a", CONTENT[:size])
        assert filesystem.fetch(path, size) == (CONTENT[:size], filesystem.stat(path).change_token)

    def test_stream_is_seekable(self, filesystem, directory):
        with filesystem.open(write_file(f"{directory}/a", CONTENT)) as stream:
            assert stream.read(5) == CONTENT[:5]
            stream.seek(-8, os.SEEK_END)
            assert stream.read(99) == CONTENT[-8:]
            stream.seek(1_500_000)
            assert stream.read() == CONTENT[1_500_000:]

    def test_parquet_round_trip(self, filesystem, directory):
        table = pa.table({"n": range(300_000)})
        with filesystem.create(f"{directory}/a") as stream:
            pq.write_table(table, stream, row_group_size=50_000)
        with filesystem.open(f"{directory}/a") as stream:
            assert pq.ParquetFile(stream).read() == table

    @pytest.mark.parametrize("options", [{}, {"overwrite": False}, {"durable": True}], ids=str)
    def test_create_is_atomic(self, filesystem, directory, options):
        with filesystem.create(f"{directory}/a", **options) as stream:
            stream.write(b"text")
            stream.flush()
            assert filesystem.stat(f"{directory}/a") is None
        assert self.read_files(directory) == {"a": b"text"}

    def test_overwrite_is_atomic(self, filesystem, directory):
        with filesystem.create(path := write_file(f"{directory}/a", b"older")) as stream:
            stream.write(b"new")
            stream.flush()
            assert filesystem.read(path, 0, 9) == b"older"
        assert self.read_files(directory) == {"a": b"new"}

    @pytest.mark.parametrize("name", ["a", "new"])
    def test_failed_create_changes_nothing(self, filesystem, directory, name):
        write_file(f"{directory}/a", b"old")
        with pytest.raises(ZeroDivisionError), filesystem.create(f"{directory}/{name}") as stream:
            stream.writelines(bytes(1 // divisor) for divisor in (1, 0))
        assert self.read_files(directory) == {"a": b"old"}

    def test_exclusive_create_keeps_existing_file(self, directory):
        path = write_file(f"{directory}/a", b"first", overwrite=False)
        with pytest.raises(FileExistsError) as raised:
            write_file(path, b"second", overwrite=False)
        assert raised.value.filename == path
        assert self.read_files(directory) == {"a": b"first"}

    def test_exclusive_create_has_one_concurrent_winner(self, filesystem, directory):
        barrier = threading.Barrier(6, timeout=60)

        def write_concurrently(index):
            with filesystem.create(f"{directory}/lock", overwrite=False) as stream:
                stream.write(bytes([index]))
                barrier.wait()

        with ThreadPoolExecutor(6) as pool:
            errors = [
                attempt.exception()
                for attempt in [pool.submit(write_concurrently, index) for index in range(6)]
            ]
        assert [type(error) for error in errors if error] == [FileExistsError] * 5
        assert self.read_files(directory) == {"lock": bytes([errors.index(None)])}

    def test_move_into_replaces_files_and_sets_permissions(self, filesystem, directory):
        write_file(f"{directory}/to/a", b"old", permissions=OWNER)
        write_file(f"{directory}/to/other", b"stays")
        sources = {
            "a": write_file(f"{directory}/from/1", b"one"),
            "b": write_file(f"{directory}/from/2", b"two", permissions=OWNER),
        }
        storage.move_into(f"{directory}/to", sources, EVERYONE, durable=True)
        assert self.read_files(f"{directory}/to") == {"a": b"one", "b": b"two", "other": b"stays"}
        assert self.read_files(f"{directory}/from") == {}
        permissions = [filesystem.stat(f"{directory}/to/{name}").permissions for name in "ab"]
        assert permissions == [OWNER, EVERYONE if self.HAS_PERMISSIONS else OWNER]

    def test_move_into_from_the_local_disk(self, filesystem, directory, tmp_path):
        source = write_file(f"{tmp_path}/source", b"text")
        storage.move_into(directory, {"a": source}, OWNER, durable=False)
        assert self.read_files(directory) == {"a": b"text"}
        assert filesystem.stat(f"{directory}/a").permissions == OWNER
        assert not os.path.exists(source)

    def test_link_or_copy_outlives_source(self, filesystem, directory):
        storage.link_or_copy(source := write_file(f"{directory}/a", b"text"), f"{directory}/b")
        filesystem.remove(source)
        assert self.read_files(directory) == {"b": b"text"}

    def test_remove_deletes_files_and_trees(self, filesystem, directory):
        for name in ("a", "ab", "tree/b", "tree/below/c"):
            write_file(f"{directory}/{name}", b"text")
        for name in ("a", "tree", "a"):
            filesystem.remove(f"{directory}/{name}")
        assert self.read_files(directory) == {"ab": b"text"}

    @pytest.mark.parametrize("name", SPECIAL_NAMES)
    def test_names_are_literal(self, filesystem, directory, name):
        path = write_file(f"{directory}/{name}/{name}", b"text")
        assert [child.path for child in filesystem.list_directory(f"{directory}/{name}/")] == [path]
        storage.move_into(f"{directory}/new", {name: path}, EVERYONE, durable=True)
        assert filesystem.read(f"{directory}/new/{name}", 0, 10) == b"text"
        filesystem.remove(f"{directory}/{name}")
        assert [child.path for child in filesystem.list_directory(directory)] == [f"{directory}/new"]

    def test_missing_file_raises_file_not_found(self, filesystem, directory):
        assert filesystem.stat(directory) is None
        filesystem.remove(directory)
        for operation in (
            filesystem.open,
            filesystem.list_directory,
            lambda path: filesystem.read(path, 0, 1),
            lambda path: filesystem.fetch(path, 1),
        ):
            with pytest.raises(FileNotFoundError) as raised:
                operation(directory)
            assert raised.value.filename == directory
        assert filesystem.stat(write_file(f"{directory}/file", b"") + "/below") is None

    def test_open_rejects_directory(self, filesystem, directory):
        write_file(f"{directory}/a", b"")
        with pytest.raises(IsADirectoryError):
            filesystem.open(directory)

    @pytest.mark.parametrize(("first", "second"), [(OWNER, EVERYONE), (EVERYONE, OWNER)])
    def test_create_sets_permissions_and_overwrite_keeps_them(self, filesystem, directory, first, second):
        self.skip_without_permissions()
        assert filesystem.stat(write_file(f"{directory}/a", b"old", permissions=first)).permissions == first
        assert filesystem.stat(write_file(f"{directory}/a", b"new", permissions=second)).permissions == first

    def skip_without_permissions(self):
        if not self.HAS_PERMISSIONS:
            pytest.skip("its files have no permissions")

    def test_make_private_directory_restricts_to_owner(self, filesystem, directory):
        self.skip_without_permissions()
        write_file(f"{directory}/old/a", b"text")
        assert filesystem.stat(f"{directory}/old").permissions == EVERYONE
        for name in ("old", "new"):
            filesystem.make_private_directory(f"{directory}/{name}")
            assert filesystem.stat(f"{directory}/{name}").permissions == OWNER
        assert self.read_files(f"{directory}/old") == {"a": b"text"}
