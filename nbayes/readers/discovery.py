"""Expanding paths, directories and globs into input files."""

import os
import posixpath
import re
from collections.abc import Iterator, Sequence
from fnmatch import fnmatchcase

from nbayes import storage
from nbayes.errors import DataError, FileErrors, InputFileError, collect_file_errors
from nbayes.messages import get_logger
from nbayes.readers.splits import InputFile
from nbayes.readers.table_formats import filter_current_files
from nbayes.storage import DirectoryListing, FileInfo
from nbayes.storage.reserved_names import AD_HOC_SUFFIX, MODEL_ENTRIES, MODEL_MARKER, REJECTED_SUFFIX

log = get_logger(__name__)

MARKER_NAME = re.compile(
    r"_(SUCCESS|temporary|committed|started|scored|logs|\w*metadata|_MACOSX|delta_log|change_data)"
)
PARTIAL_SUFFIXES = (
    ".part",
    ".partial",
    ".filepart",
    ".crdownload",
    ".tmp",
    ".temp",
    ".inprogress",
    "._copying_",
)
MAIL_INDEX_SUFFIXES = (".msf", "table_of_contents")  # of Thunderbird and Apple Mail
SKIPPED_SUFFIXES = (*PARTIAL_SUFFIXES, *MAIL_INDEX_SUFFIXES, REJECTED_SUFFIX, AD_HOC_SUFFIX)
SKIPPED_PREFIXES = (".", "_", "~$")  # Hadoop's hidden files, and Microsoft Office's lock files
SURROGATE = re.compile("[\ud800-\udfff]")
WILDCARD = re.compile(r"[*?[]")


def discover_files(patterns: Sequence[str], file_errors: FileErrors = None) -> list[InputFile]:
    """Return the distinct files that `patterns` match, ordered by pattern and then by name.

    With `file_errors`, unusable files are recorded there, and a glob may match nothing if its root exists.
    """
    files: dict[str, InputFile] = {}
    listings: dict[str, list[FileInfo]] = {}
    for pattern in patterns:
        absolute_pattern = storage.make_absolute(pattern)
        root = get_pattern_root(absolute_pattern)
        listing = DirectoryListing(root)
        listings |= listing.directories
        matches = list(_expand_glob(absolute_pattern, listing))
        if not matches and (file_errors is None or not storage.exists(root)):
            raise DataError(f"{pattern if file_errors is None else root}: no such file or directory.")
        is_relative = storage.is_local(absolute_pattern) and not os.path.isabs(os.path.expanduser(pattern))
        for match in matches:
            match_name = os.path.relpath(match.path) if is_relative else match.path
            prefix = posixpath.join(match_name, "")
            for info in _walk_files(match, listing, file_errors):
                relative_path = info.path[len(match.path) :].lstrip("/")
                name = (prefix + relative_path).removeprefix("./") if relative_path else match_name
                files.setdefault(info.path, InputFile(info.path, name, relative_path, *info[2:]))
    if not files and file_errors is None:
        raise DataError(f"{', '.join(patterns)}: there are no data files there.")
    return filter_current_files(list(files.values()), listings)


def get_pattern_root(pattern: str) -> str:
    """Return the part of an absolute `pattern` above its first wildcard."""
    return next(
        path for path in storage.iter_ancestors(pattern) if not WILDCARD.search(path) or storage.exists(path)
    )


def would_discover(pattern: str, path: str) -> bool:
    """Return whether an absolute `pattern` would list a file at `path`, even through symbolic links."""
    root = get_pattern_root(pattern)
    names = storage.get_relative_parts(root, path)
    if names is None or any(map(_is_skipped, names)):
        return False
    return _matches_prefix(names, _split_below(root, pattern))


def matches_pattern(pattern: str, root: str, path: str) -> bool:
    """Return whether `path` is lexically at or below a match of `pattern`, whose root is `root`."""
    is_below_root = f"{path}/".startswith(f"{root.rstrip('/')}/")
    return is_below_root and _matches_prefix(_split_below(root, path), _split_below(root, pattern))


def _split_below(root: str, path: str) -> list[str]:
    return [name for name in path[len(root) :].split("/") if name]


def _matches_prefix(names: list[str], globs: list[str]) -> bool:
    if not globs or not names:
        return not globs
    if globs[0] == "**":
        return _matches_prefix(names, globs[1:]) or _matches_prefix(names[1:], globs)
    return fnmatchcase(names[0], globs[0]) and _matches_prefix(names[1:], globs[1:])


def _expand_glob(pattern: str, listing: DirectoryListing) -> Iterator[FileInfo]:
    if literal_match := storage.stat(pattern):  # A name may itself contain `[` or `?`.
        yield literal_match
    elif WILDCARD.search(pattern):
        glob = storage.get_name(pattern)
        for parent in _expand_glob(storage.get_parent(pattern), listing):
            if parent.is_directory and glob == "**":
                yield from _walk_directories(parent, listing)
            elif parent.is_directory:
                yield from _list_children(parent, listing, glob)


def _is_skipped(name: str) -> bool:
    return name.startswith(SKIPPED_PREFIXES) or name.lower().endswith(SKIPPED_SUFFIXES)


def _list_children(directory: FileInfo, listing: DirectoryListing, glob: str | None = None) -> list[FileInfo]:
    """Return the children that match `glob` and may be data, with a warning if a skipped one may be too."""
    children = {storage.get_name(child.path): child for child in listing.list_directory(directory.path)}
    model_entries = MODEL_ENTRIES if MODEL_MARKER in children else ()
    subdirectories = [name for name, child in children.items() if child.is_directory]
    if "cur" in subdirectories and all(
        name in ("cur", "new", "tmp") or name[0] == "." for name in subdirectories
    ):
        # A maildir: `tmp` has partial deliveries, its files are indexes, and mailboxes start with a dot.
        return [children[name] for name in subdirectories if name != "tmp" and fnmatchcase(name, glob or "*")]
    matches = []
    for name, child in children.items():
        if name in model_entries or (glob and not fnmatchcase(name, glob)):
            continue
        if not _is_skipped(name):
            matches.append(child)
        elif name.startswith("_") and not MARKER_NAME.match(name):
            log.warning("Skipping %s, as its name starts with _. Pass its path to read it.", child.path)
        elif name.lower().endswith(PARTIAL_SUFFIXES) and not name.startswith("."):
            log.warning("Skipping %s, as its extension means that it is still being written.", child.path)
    return matches


def _walk_directories(directory: FileInfo, listing: DirectoryListing) -> Iterator[FileInfo]:
    yield directory
    for child in _list_children(directory, listing):
        if child.is_directory:
            yield from _walk_directories(child, listing)


def _walk_files(info: FileInfo, listing: DirectoryListing, file_errors: FileErrors) -> Iterator[FileInfo]:
    if not info.is_directory and not info.size and storage.is_object_store(info.path):
        return  # It may be the marker of an empty directory.
    if not info.is_directory and info.size and not SURROGATE.search(info.path):  # the fast path
        yield info
        return
    with collect_file_errors(file_errors):
        if SURROGATE.search(info.path):
            raise InputFileError(repr(os.fsencode(info.path)), "the name isn't UTF-8. Rename it.")
        if info.is_directory:
            for child in _list_children(info, listing):
                yield from _walk_files(child, listing, file_errors)
        elif not storage.is_local(info.path) or os.path.isfile(info.path):
            yield info
        elif os.path.exists(info.path):
            raise InputFileError(
                info.path, "it is a pipe or a device, which jobs can't share. Save it as a file."
            )
        else:
            raise InputFileError(info.path, "it is a broken symbolic link.")
