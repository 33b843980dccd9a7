"""Converting Airflow connections for nbayes's storage clients. Airflow's hooks lack timeouts and failover."""

import re
from typing import Any

from airflow.sdk import BaseHook, conf
from airflow.sdk.exceptions import AirflowNotFoundException

from nbayes import storage
from nbayes.config.pipeline_config import PipelineConfig
from nbayes.errors import SettingError
from nbayes.storage.base import ObjectStoreCredentials
from nbayes.storage.hdfs.connection import HdfsConnection

DEFAULT_CONNECTION_ID = "webhdfs_default"
# The id, host, port and login that `airflow connections create-default-connections` defines.
PLACEHOLDER_CONNECTION = (DEFAULT_CONNECTION_ID, "localhost", 50070, None)


def get_hdfs_connection(config: PipelineConfig) -> HdfsConnection | None:
    """Return the config's HDFS connection, or None if it uses no cluster.

    None, which defers to Hadoop's configuration, is also returned for an undefined or placeholder default.
    """
    paths = (*config.data, config.model, *config.predict, config.output or "", get_wait_for_path(config))
    if config.settings.runner == "local" and not any(path.startswith(("hdfs:", "viewfs:")) for path in paths):
        return None
    connection_id = config.hdfs_connection
    try:
        from airflow.providers.apache.hdfs.hooks.webhdfs import WebHDFSHook

        connection = WebHDFSHook.get_connection(connection_id)
    except (ImportError, AirflowNotFoundException) as error:
        if connection_id != DEFAULT_CONNECTION_ID:
            raise SettingError(str(error), setting="hdfs_connection", value=connection_id) from None
        return None
    if (connection_id, connection.host, connection.port, connection.login or None) == PLACEHOLDER_CONNECTION:
        return None
    return convert_hdfs_connection(connection)


def get_wait_for_path(config: PipelineConfig) -> str:
    """Return the path of `wait_for`, or "" if it is unset. A path without a scheme is on HDFS."""
    path = config.wait_for or ""
    return f"{storage.HDFS}/{path}" if path and not re.match(r"\w+:/", path) else path


def get_s3_credentials(config: PipelineConfig) -> ObjectStoreCredentials | None:
    """Return the credentials of `s3_connection`, if set, parsed as Airflow's Amazon provider parses them."""
    if not config.s3_connection:
        return None
    try:
        connection = BaseHook.get_connection(config.s3_connection)
    except AirflowNotFoundException as error:
        raise SettingError(str(error), setting="s3_connection", value=config.s3_connection) from None
    extra = connection.extra_dejson
    if "role_arn" in extra or "profile_name" in extra:
        raise SettingError(
            f"{config.s3_connection!r} must hold keys. For a role or a profile, set AWS_PROFILE instead.",
            setting="s3_connection",
            value=config.s3_connection,
        )
    return ObjectStoreCredentials(
        access_key_id=connection.login or extra.get("aws_access_key_id"),
        secret_access_key=connection.password or extra.get("aws_secret_access_key"),
        session_token=extra.get("aws_session_token"),
        region=extra.get("region_name"),
        endpoint=extra.get("endpoint_url"),
    )


def convert_hdfs_connection(connection: Any) -> HdfsConnection:
    """Return an Airflow connection as `WebHDFSHook` parses it, but with TLS verification and no password."""
    if not connection.host:
        raise SettingError(
            f"{connection.conn_id} has no host.", setting="hdfs_connection", value=connection.conn_id
        )
    extra = connection.extra_dejson
    scheme = "https" if str(extra.get("use_ssl")).lower() in ("true", "1") else "http"
    port = f":{connection.port}" if connection.port else ""
    path = f"/{connection.schema}" if connection.schema else ""
    verify = str(extra.get("verify") or "")
    return HdfsConnection(
        tuple(f"{scheme}://{host.strip()}{port}{path}" for host in connection.host.split(",")),
        user=connection.login or None,
        ca_bundle=None if verify.lower() in ("", "true", "false") else verify,
        auth="kerberos" if conf.get("core", "security", fallback="") == "kerberos" else "simple",
        cluster=extra.get("cluster"),
    )
