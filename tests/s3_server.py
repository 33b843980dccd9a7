"""A real S3 server on loopback, for the tests and the benchmarks."""

import json
import os
import shutil
import socket
import subprocess
import time
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import boto3
import botocore

KEY = "tester"
SECRET = "never-shown-0815"
BUCKET = "bucket"
PORT_OPTIONS = [
    f"{service}.port{suffix}" for service in ("s3", "master", "volume", "filer") for suffix in ("", ".grpc")
]


def find_server_program():
    return shutil.which("weed", path=f"{Path(__file__).parents[1]}/.tools/bin:{os.environ['PATH']}")


@contextmanager
def run_s3_server(directory):
    """Yield the server's environment variables. With these set, no client searches for other credentials."""
    with ExitStack() as sockets:
        ports = [
            sockets.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1]
            for _ in PORT_OPTIONS
        ]
    identity = {"name": KEY, "credentials": [{"accessKey": KEY, "secretKey": SECRET}], "actions": ["Admin"]}
    (directory / "s3.json").write_text(json.dumps({"identities": [identity]}))
    options = [f"-dir={directory}", f"-s3.config={directory}/s3.json", "-s3", "-s3.port.iceberg=0"]
    options += ["-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-master.telemetry=false", "-volume.max=64"]
    options += ["-master.volumeSizeLimitMB=512", "-volume.minFreeSpace=0"]
    options += [f"-{name}={port}" for name, port in zip(PORT_OPTIONS, ports, strict=True)]
    endpoint = f"http://127.0.0.1:{ports[0]}"
    with (
        (directory / "log").open("w") as log,
        subprocess.Popen([find_server_program(), "server", *options], stderr=log, stdout=log) as server,
    ):
        try:
            _create_bucket(endpoint, directory / "log")
            yield {
                "AWS_ENDPOINT_URL": endpoint,
                "AWS_REGION": "us-east-1",
                "AWS_ACCESS_KEY_ID": KEY,
                "AWS_SECRET_ACCESS_KEY": SECRET,
            }
        finally:
            server.kill()


def _create_bucket(endpoint, log_path):
    no_retries = botocore.config.Config(retries={"max_attempts": 0}, read_timeout=20)
    credentials = {"aws_access_key_id": KEY, "aws_secret_access_key": SECRET}
    client = boto3.client("s3", "us-east-1", endpoint_url=endpoint, config=no_retries, **credentials)
    deadline = time.monotonic() + 90
    while time.monotonic() < deadline:
        with suppress(botocore.exceptions.BotoCoreError, botocore.exceptions.ClientError):
            if not client.list_buckets()["Buckets"]:
                client.create_bucket(Bucket=BUCKET)
            client.put_object(Bucket=BUCKET, Key="ready", Body=b"x" * 10_000)
            return
        time.sleep(0.2)
    raise TimeoutError(log_path.read_text()[-3000:])
