"""The single-node cluster itself."""

import os
import re
import subprocess
import time
from contextlib import suppress
from pathlib import Path


def iter_listening_sockets():
    """Yield (main class, host, port) for every socket that a JVM of this cluster listens on."""
    cluster_variable = f"HADOOP_CONF_DIR={os.environ['HADOOP_CONF_DIR']}".encode()
    for row in subprocess.check_output(["ss", "-Hlntup"], text=True).splitlines():
        for pid in re.findall(r'"java",pid=(\d+)', row):
            with suppress(FileNotFoundError, ProcessLookupError):
                command = Path(f"/proc/{pid}/cmdline").read_text()
                if cluster_variable in Path(f"/proc/{pid}/environ").read_bytes().split(b"\0"):
                    main_class = re.search(r"\0org\.apache\.hadoop[\w.]*\.(\w+)", command)[1]
                    yield main_class, *row.split()[4].rsplit(":", 1)


def test_only_loopback_listens_while_a_job_runs_in_3_gb_containers(hdfs, directory, write_file, start_probe):
    memory_options = ["-D", "mapreduce.map.memory.mb=3072", "-D", "mapreduce.reduce.memory.mb=3072"]
    driver = start_probe(f"{directory}/go", "-D", "mapreduce.job.ubertask.enable=false", *memory_options)
    deadline = time.monotonic() + 120
    while not hdfs.stat(f"{directory}/go.awaited"):
        assert driver.poll() is None
        assert time.monotonic() < deadline
        time.sleep(0.1)

    sockets = set(iter_listening_sockets())
    write_file(f"{directory}/go", "你好".encode())

    assert driver.wait(120) == 0
    assert hdfs.read(f"{directory}/out/part-00000", 0, 100) == "你好\t1\n".encode()
    assert {host for _, host, _ in sockets} == {"127.0.0.1"}
    assert ("NodeManager", "127.0.0.1", "13562") in sockets  # the shuffle
    is_in_compose = "HADOOP_WEB_HOST" in os.environ  # where the other daemons' processes aren't visible
    other_daemons = set() if is_in_compose else {"NameNode", "DataNode", "ResourceManager"}
    assert {main_class for main_class, _, _ in sockets} == {"NodeManager", "MRAppMaster", *other_daemons}
