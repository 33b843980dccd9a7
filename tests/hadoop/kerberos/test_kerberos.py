"""HDFS and YARN with Kerberos and TLS: `make test-kerberos`."""

import dataclasses
import logging
import os
import subprocess
import sys
import time

import pytest
import requests
from requests_kerberos import HTTPKerberosAuth

import nbayes
from nbayes.errors import ClusterError
from nbayes.storage.hdfs.connection import CONNECTION_VARIABLE, HdfsConnection
from nbayes.storage.hdfs.filesystem import HdfsFileSystem
from tests.hadoop.support import (
    HADOOP_OPTIONS,
    read_content,
    read_learned_counts,
    read_output,
    wait_until,
    write_dataset,
)


def test_driver_uses_ticket_and_logs_no_secret(directory, caplog):
    hdfs = HdfsFileSystem("", HdfsConnection.find())  # a new one, which has yet to log in
    with caplog.at_level(logging.DEBUG):
        with hdfs.create(f"{directory}/a") as stream:
            stream.write(b"text")
        assert hdfs.read(f"{directory}/a", 1, 9) == b"ext"
    assert subprocess.check_output(["hadoop", "fs", "-stat", "%u", f"{directory}/a"]) == b"alice\n"
    assert caplog.text.count("delegation=...") == caplog.text.count("delegation=") > 0
    assert "YII" not in caplog.text  # how a Kerberos ticket begins, in base64


def test_process_uses_one_token_and_cancels_it(directory):
    def get_token_count():
        jmx_url = "https://localhost:9871/jmx?qry=Hadoop:service=NameNode,name=FSNamesystem"
        return requests.get(jmx_url, auth=HTTPKerberosAuth(), timeout=30).json()["beans"][0][
            "CurrentTokensCount"
        ]

    writes = f"[storage.write_json('{directory}/a', n) for n in range(5)]"
    script = f"from nbayes import storage; {writes}; print(flush=True); input()"
    time.sleep(11)
    initial_count = get_token_count()
    with subprocess.Popen(
        [sys.executable, "-c", script], stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as process:
        process.stdout.readline()
        wait_until(
            lambda: get_token_count() == initial_count + 1
        )  # The NameNode's metrics are up to ten seconds old.
        process.communicate(b"\n")
    wait_until(lambda: get_token_count() == initial_count)


def test_no_ticket_says_to_run_kinit(tmp_path):
    script = "from nbayes import storage; storage.stat('hdfs:///')"
    environment = {**os.environ, "KRB5CCNAME": f"FILE:{tmp_path}/none"}
    result = subprocess.run([sys.executable, "-c", script], env=environment, capture_output=True, text=True)
    assert "run kinit" in result.stderr.splitlines()[-1]


def test_tls_is_verified(hdfs, monkeypatch):
    trusting_connection = dataclasses.replace(hdfs.connection, ca_bundle=os.environ["REQUESTS_CA_BUNDLE"])
    monkeypatch.delenv("REQUESTS_CA_BUNDLE")
    with pytest.raises(ClusterError, match="CERTIFICATE_VERIFY_FAILED"):
        HdfsFileSystem("", HdfsConnection.find()).stat("hdfs:///")
    assert HdfsFileSystem("", trusting_connection).stat("hdfs:///").is_directory


@pytest.mark.parametrize("uber", ["true", "false"])
def test_tasks_use_a_delegation_token(hdfs, directory, write_file, start_probe, uber):
    driver = start_probe(
        write_file(f"{directory}/a", b"text"),
        *("-D", f"mapreduce.job.ubertask.enable={uber}"),
        *("--cmdenv", f"{CONNECTION_VARIABLE}={hdfs.connection.encode()}"),
        *("--cmdenv", "KRB5CCNAME=FILE:no-ticket"),
    )
    assert driver.wait(120) == 0
    assert hdfs.read(f"{directory}/out/part-00000", 0, 99) == b"text\t1\n"
    assert subprocess.check_output(["hadoop", "fs", "-stat", "%u", f"{directory}/a.copy"]) == b"alice\n"


def test_training_and_prediction_match_local_runner(tmp_path, directory, node, start_driver):
    data = write_dataset(tmp_path / "data", row_count=600)
    model = f"{directory}/model"
    output = f"{directory}/out.jsonl"
    options = [
        *HADOOP_OPTIONS,
        *node.write_python("export KRB5CCNAME=FILE:no-ticket; unset REQUESTS_CA_BUNDLE"),
    ]
    read_output(start_driver("train", data, "--model", model, "--method", "multinomial", *options))
    read_output(start_driver("predict", data, "--model", model, "--output", output, *options))

    nbayes.train(data, tmp_path / "local", method="multinomial")
    nbayes.predict(data, tmp_path / "local", tmp_path / "local.jsonl")
    assert read_learned_counts(model, tmp_path) == read_learned_counts(tmp_path / "local", tmp_path)
    assert read_content(output) == read_content(tmp_path / "local.jsonl")


def test_doctor_asks_for_a_ticket(tmp_path, start_driver):
    assert "Run kinit" in read_output(start_driver("doctor", KRB5CCNAME=f"FILE:{tmp_path}/none"), 1)
