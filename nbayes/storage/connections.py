"""The HDFS connection and the S3 credentials that override the environment's in the current context."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TYPE_CHECKING

from nbayes.storage.base import ObjectStoreCredentials

if TYPE_CHECKING:
    from nbayes.storage.hdfs.connection import HdfsConnection

current_hdfs_connection: ContextVar["HdfsConnection | None"] = ContextVar("hdfs_connection", default=None)
current_credentials: ContextVar[ObjectStoreCredentials | None] = ContextVar("credentials", default=None)


@contextmanager
def use_connections(
    connection: "HdfsConnection | None", credentials: ObjectStoreCredentials | None = None
) -> Iterator[None]:
    """Use `connection` for HDFS and `credentials` for S3 in the block, and in threads that nbayes starts."""
    connection_token = current_hdfs_connection.set(connection)
    credentials_token = current_credentials.set(credentials)
    try:
        yield
    finally:
        current_hdfs_connection.reset(connection_token)
        current_credentials.reset(credentials_token)
