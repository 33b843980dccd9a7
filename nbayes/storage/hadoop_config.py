"""Reading Hadoop's configuration without starting a JVM, and following the mount tables of viewfs://."""

import getpass
import os
import posixpath
import re
import shutil
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import urlsplit
from xml.etree import ElementTree

from nbayes.errors import ClusterError, SettingError

_XINCLUDE_TAG = "{http://www.w3.org/2001/XInclude}include"
_REFERENCE_PATTERN = re.compile(r"\$\{([^${}\s]+)\}")
_MAX_REFERENCE_DEPTH = 20  # Hadoop's own limit on references to references


def get_config_directory() -> Path | None:
    """Return the configuration directory that the `hadoop` command would use."""
    if directory := os.environ.get("HADOOP_CONF_DIR"):
        return Path(directory)
    homes = [Path(home)] if (home := os.environ.get("HADOOP_HOME")) else []
    if command := shutil.which("hadoop"):
        homes.append(Path(command).resolve().parent.parent)
    candidates = [*(home / "etc/hadoop" for home in homes), Path("/etc/hadoop/conf")]
    return next((directory for directory in candidates if (directory / "core-site.xml").is_file()), None)


def read_config(*file_names: str) -> dict[str, str]:
    """Return the properties in files such as "core-site.xml", with references expanded. Later files win."""
    directory = get_config_directory()
    files = (
        [directory / file_name for file_name in file_names if (directory / file_name).is_file()]
        if directory
        else []
    )
    settings = {name: value for file in files for name, value in _iter_properties(file)}
    return {name: _expand_references(value, settings) for name, value in settings.items()}


def get_default_filesystem(config: dict[str, str]) -> str:
    return config.get("fs.defaultFS") or config.get("fs.default.name", "")


def get_hadoop_user() -> str:
    """Return the user name for a cluster without Kerberos."""
    return os.environ.get("HADOOP_USER_NAME") or getpass.getuser()


def resolve_viewfs_path(path: str) -> str:
    """Return the target of a viewfs:// `path`, by its longest link prefix or the mount table's fallback."""
    config = read_config("core-site.xml", "hdfs-site.xml")
    authority, _, relative_path = path.removeprefix("viewfs://").partition("/")
    default = urlsplit(get_default_filesystem(config))
    table = (
        authority
        or (default.scheme == "viewfs" and default.netloc)
        or config.get("fs.viewfs.mounttable.default.name.key", "default")
    )
    prefix = f"fs.viewfs.mounttable.{table}.link"
    name = posixpath.normpath("/" + relative_path.lstrip("/"))
    links = {
        key.removeprefix(f"{prefix}.").rstrip("/"): target
        for key, target in config.items()
        if key.startswith(f"{prefix}./")
    }
    if nested_links := sorted(link for link in links if link.startswith(name.rstrip("/") + "/")):
        raise SettingError(f"{path} spans several file systems. Name its parts, such as {nested_links[0]}.")
    if fallback := config.get(f"{prefix}Fallback") or config.get(f"{prefix}MergeSlash"):
        links[""] = fallback
    link = max((link for link in links if f"{name}/".startswith(f"{link}/")), key=len, default=None)
    if link is None or links[link].startswith("viewfs:"):
        raise SettingError(
            f"{path}: Hadoop's mount table {table!r} has no link for it. Is HADOOP_CONF_DIR set?"
        )
    return links[link].removesuffix("/") + name.removeprefix(link)


def get_umask() -> int:
    """Return the umask of Hadoop's clients, which is configured as 027 or as u=rwx,g=rx,o=."""
    value = read_config("core-site.xml", "hdfs-site.xml").get("fs.permissions.umask-mode", "022")
    if re.fullmatch("[0-7]+", value):
        return int(value, 8)
    allowed_bits = 0
    for user_classes, letters in re.findall("([ugoa]*)[=+]([rwx]*)", value):
        bits = sum({"r": 4, "w": 2, "x": 1}[letter] for letter in set(letters))
        for user_class in user_classes or "a":
            allowed_bits |= bits * {"u": 0o100, "g": 0o10, "o": 0o1, "a": 0o111}[user_class]
    return 0o777 & ~allowed_bits


def _iter_properties(file: Path) -> Iterator[tuple[str, str]]:
    try:
        root = ElementTree.parse(file).getroot()
    except (OSError, ElementTree.ParseError) as error:
        raise ClusterError(f"Can't read Hadoop's configuration in {file}: {error}") from error
    for element in root.iter():
        if element.tag == _XINCLUDE_TAG:
            included = file.parent / element.get("href", "").removeprefix("file://")
            has_fallback = len(element) > 0
            if included.exists() or not has_fallback:
                yield from _iter_properties(included)
        elif element.tag == "property" and (value := element.findtext("value", "").strip()):
            yield element.findtext("name", "").strip(), value


def _expand_references(value: str, settings: dict[str, str]) -> str:
    def resolve_reference(reference: re.Match[str]) -> str:
        if not reference[1].startswith("env."):
            return settings.get(reference[1], reference[0])
        variable, has_default, default = reference[1].removeprefix("env.").partition(":-")
        return os.environ.get(variable) or (default if has_default else reference[0])

    for _ in range(_MAX_REFERENCE_DEPTH):
        value = _REFERENCE_PATTERN.sub(resolve_reference, value)
    return value
