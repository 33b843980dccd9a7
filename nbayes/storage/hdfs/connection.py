"""Resolving the WebHDFS URLs and the user from Hadoop's configuration, without starting a JVM."""

import os
import socket
from contextlib import suppress
from dataclasses import asdict, dataclass
from functools import cache, cached_property
from typing import Any, Literal, Self
from urllib.parse import parse_qs, urlencode, urlsplit

from nbayes.errors import ClusterError, SettingError
from nbayes.storage.hadoop_config import (
    get_config_directory,
    get_default_filesystem,
    get_hadoop_user,
    read_config,
)

CONNECTION_VARIABLE = "NBAYES_WEBHDFS"
ANY_CLUSTER = "*"  # matches any authority, for a process whose paths are all on one cluster
_DEFAULT_PORTS = {"http": 9870, "https": 9871, "hdfs": 8020}
_ROUTER_PORTS = {"http": 50071, "https": 50072, "rpc": 8888}


@dataclass(frozen=True)
class HdfsConnection:
    """The WebHDFS URLs and the user of a cluster. It holds no secret, so a job's settings may include it."""

    urls: tuple[str, ...]  # one for each NameNode, such as "https://name1.example.com:9871"
    user: str | None = None  # without Kerberos; by default HADOOP_USER_NAME or the login name
    ca_bundle: str | None = None  # by default REQUESTS_CA_BUNDLE or the public certificate authorities
    auth: Literal["simple", "kerberos"] = "simple"
    cluster: str | None = None  # the authority in its paths, such as the nameservice in hdfs://prod/data

    def __post_init__(self) -> None:
        if any("@" in url or "?" in url for url in self.urls):
            raise SettingError("A WebHDFS address must not hold a user, a password or a token.")
        if not self.urls or not all(url.startswith(("http://", "https://")) for url in self.urls):
            raise SettingError(f"WebHDFS needs addresses such as http://host:9870, not {list(self.urls)}.")
        if self.auth not in ("simple", "kerberos"):
            raise SettingError(f"WebHDFS authentication is simple or kerberos, not {self.auth!r}.")

    @classmethod
    def find(cls, authority: str = "", override: Self | None = None) -> Self:
        """Return `override` or NBAYES_WEBHDFS if it serves `authority`, or else Hadoop's configured one."""
        if not override and (encoded := os.environ.get(CONNECTION_VARIABLE)):
            override = cls.decode(encoded)
        if override and (not authority or override.cluster in (authority, ANY_CLUSTER)):
            return override
        config = read_config("core-site.xml", "hdfs-site.xml", "hdfs-rbf-site.xml")
        if override and override._serves_authority(authority, config):
            return override
        uses_kerberos = config.get("hadoop.security.authentication", "").lower() == "kerberos"
        return cls(
            _get_web_urls(authority or _get_default_authority(config), config),
            user=os.environ.get("HADOOP_USER_NAME"),
            auth="kerberos" if uses_kerberos else "simple",
        )

    @cached_property
    def addresses(self) -> frozenset[tuple[str, int | None]]:
        """The NameNodes' IP addresses and ports, which are equal for all aliases of a host."""
        return frozenset(map(_resolve_address, self.urls))

    @property
    def user_name(self) -> str:
        return self.user or get_hadoop_user()

    @property
    def trusted_ca_file(self) -> str | None:
        """The file of CA certificates to trust, or None for the public ones."""
        return self.ca_bundle or os.environ.get("REQUESTS_CA_BUNDLE") or os.environ.get("CURL_CA_BUNDLE")

    def encode(self) -> str:
        """Return the connection in NBAYES_WEBHDFS's syntax, which has no spaces and so fits one argument."""
        fields = {name: value for name, value in asdict(self).items() if value}
        return urlencode(fields, doseq=True, safe=":/")

    def _serves_authority(self, authority: str, config: dict[str, str]) -> bool:
        """Return whether this is the cluster of hdfs://`authority`/, by `config` or else by its host."""
        if _is_default_cluster(authority, config) or _get_namenode_suffixes(authority, config) != [""]:
            return not self.addresses.isdisjoint(map(_resolve_address, _get_web_urls(authority, config)))
        _validate_distinct_host(authority, config)
        return _resolve_address(f"//{authority}")[0] in dict(self.addresses)

    @classmethod
    def decode(cls, encoded: str) -> Self:
        fields = parse_qs(encoded)
        urls = tuple(fields.pop("urls", ()))
        options: dict[str, Any] = {name: values[-1] for name, values in fields.items()}
        if not urls or not options.keys() <= {"user", "ca_bundle", "auth", "cluster"}:
            raise SettingError(
                f"{CONNECTION_VARIABLE} must look like urls=http://host:9870&user=me. "
                "It may also have more urls, a ca_bundle, a cluster and auth=kerberos."
            )
        return cls(urls, **options)


def _get_default_authority(config: dict[str, str]) -> str:
    default = urlsplit(get_default_filesystem(config))
    if default.scheme == "viewfs":
        raise ClusterError(
            "Hadoop's default file system is a view of several. Write viewfs:/// for hdfs:///."
        )
    if default.scheme != "hdfs" or not default.netloc:
        directory = get_config_directory()
        cause = (
            f"fs.defaultFS in {directory} is not HDFS" if directory else "no Hadoop configuration was found"
        )
        raise ClusterError(
            f"Can't tell which cluster hdfs:/// means: {cause}. "
            "Set HADOOP_CONF_DIR, or name the NameNode as in hdfs://host:8020/path."
        )
    return default.netloc


def _get_web_urls(authority: str, config: dict[str, str]) -> tuple[str, ...]:
    scheme = "https" if config.get("dfs.http.policy", "").upper() == "HTTPS_ONLY" else "http"
    urls = []
    for suffix in _get_namenode_suffixes(authority, config):
        rpc = urlsplit("//" + (config.get(f"dfs.namenode.rpc-address{suffix}", authority)))
        web = urlsplit("//" + config.get(f"dfs.namenode.{scheme}-address{suffix}", ""))
        if router_port := _get_router_web_port(rpc.port, scheme, config):
            urls.append(f"{scheme}://{rpc.hostname}:{web.port if suffix and web.port else router_port}")
            continue
        if not suffix:
            _validate_distinct_host(authority, config)
        # Settings with no suffix describe the default cluster, so another NameNode keeps its own host.
        host = (
            web.hostname
            if suffix or _is_default_cluster(authority, config)
            else urlsplit(f"//{authority}").hostname
        )
        if host in (None, "0.0.0.0"):
            host = rpc.hostname
        urls.append(f"{scheme}://{host}:{web.port or _DEFAULT_PORTS[scheme]}")
    return tuple(urls)


def _get_router_web_port(rpc_port: int | None, scheme: str, config: dict[str, str]) -> int | None:
    """Return the web port of a federation's routers if `rpc_port` is theirs. Nothing else identifies them."""

    def get_port(protocol: str) -> int:
        return (
            urlsplit("//" + config.get(f"dfs.federation.router.{protocol}-address", "")).port
            or _ROUTER_PORTS[protocol]
        )

    return get_port(scheme) if rpc_port == get_port("rpc") else None


def _is_default_cluster(authority: str, config: dict[str, str]) -> bool:
    return _resolve_rpc_address(f"//{authority}") == _resolve_rpc_address(config.get("fs.defaultFS", ""))


def _validate_distinct_host(authority: str, config: dict[str, str]) -> None:
    """Reject another NameNode on the default cluster's host, since both would get the same web address."""
    host, port = _resolve_rpc_address(f"//{authority}")
    default_host, default_port = _resolve_rpc_address(config.get("fs.defaultFS", ""))
    if host == default_host and port != default_port:
        raise ClusterError(
            f"hdfs://{authority} isn't {config['fs.defaultFS']}, and Hadoop's configuration doesn't give its "
            f"web address. Name that in {CONNECTION_VARIABLE}, with cluster={authority}."
        )


def _resolve_rpc_address(url: str) -> tuple[str, int]:
    host, port = _resolve_address(url)
    return host, port or _DEFAULT_PORTS["hdfs"]


@cache
def _resolve_address(url: str) -> tuple[str, int | None]:
    try:
        host = urlsplit(url).hostname or ""
        port = urlsplit(url).port
    except ValueError as error:
        raise SettingError(f"{url.lstrip('/')} is not a valid address: {error}.") from None
    with suppress(OSError, UnicodeError):
        host = host and socket.gethostbyname(host)
    return host, port


def _get_namenode_suffixes(authority: str, config: dict[str, str]) -> list[str]:
    """Return the suffix of each NameNode's property names: ".nameservice.id", ".nameservice" or ""."""
    if namenode_ids := config.get(f"dfs.ha.namenodes.{authority}"):
        return [f".{authority}.{namenode.strip()}" for namenode in namenode_ids.split(",")]
    prefix = "dfs.namenode.rpc-address"
    for name, address in config.items():
        if name.startswith(f"{prefix}.") and (name == f"{prefix}.{authority}" or address == authority):
            return [name.removeprefix(prefix)]
    return [""]
