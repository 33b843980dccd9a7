"""Destinations, the inbox and permissions on HDFS."""

import json
import os
import shutil
import subprocess

import pytest

import nbayes
from nbayes import storage
from nbayes.errors import SettingError
from tests.hadoop.support import read_content
from tests.support import generate_documents, run_config, write_config

ROWS = "".join(f"{label}\t{text}\n" for label, text in generate_documents(0, 200)).encode()


def run_hadoop_fs(*arguments):
    return subprocess.run(["hadoop", "fs", *arguments], check=True, capture_output=True, text=True).stdout


def list_modes(*directories):
    """Return each path's mode, as `hadoop fs -ls` shows it."""
    return {
        line.split()[-1]: line.split()[0] for line in run_hadoop_fs("-ls", "-R", *directories).splitlines()
    }


def write_derived_files(data, directory):
    nbayes.train(data, f"{directory}/m", method="multinomial")
    for output in ("out.csv", "parts"):
        nbayes.predict(data, f"{directory}/m", f"{directory}/out/{output}")
    return directory


def test_outputs_inherit_data_permissions_unless_replaced(directory, write_file):
    data = write_file(f"{directory}/a.tsv", ROWS, permissions=storage.OWNER)
    assert set(list_modes(write_derived_files(data, f"{directory}/made")).values()) == {
        "drwxr-xr-x",
        "-rw-------",
    }
    run_hadoop_fs("-chmod", "640", output := f"{directory}/made/out/out.csv")
    nbayes.predict(data, f"{directory}/made/m", output)
    assert list_modes(output) == {output: "-rw-r-----"}


def test_umask_and_default_acls_apply(directory, write_file, tmp_path, start_driver):
    data = write_file(f"{directory}/a.tsv", ROWS)
    config_directory = shutil.copytree(os.environ["HADOOP_CONF_DIR"], tmp_path / "conf")
    umask = "<property><name>fs.permissions.umask-mode</name><value>u=rwx,g=rx,o=</value></property>"
    (config_directory / "overlay.xml").write_text(f"<configuration>{umask}</configuration>")
    storage.write_json(f"{directory}/shared/.keep", None)
    run_hadoop_fs("-setfacl", "-m", "default:user:bob:rwx,default:other::---", f"{directory}/shared")
    model = "--model", f"{directory}/made/m"
    for arguments in (["train"], ["predict", "--output", f"{directory}/shared/parts"]):
        assert start_driver(*arguments, data, *model, HADOOP_CONF_DIR=config_directory).wait() == 0
    assert set(list_modes(f"{directory}/made").values()) == {"drwxr-x---", "-rw-r-----"}

    nbayes.predict(data, model[1], f"{directory}/shared/open", private=False)
    assert set(list_modes(f"{directory}/shared/open").values()) == {"-rw-rw----+"}
    assert "user:bob:rwx\t#effective:rw-" in run_hadoop_fs(
        "-getfacl", f"{directory}/shared/open/part-00000.jsonl"
    )


def test_output_is_recognized_as_input_under_other_authority(directory, write_file):
    nbayes.train(data := write_file(f"{directory}/data/a.tsv", ROWS), f"{directory}/m", method="multinomial")
    with pytest.raises(SettingError, match="part of the input"):
        nbayes.predict(data, f"{directory}/m", data.replace("hdfs://", "hdfs://127.0.0.1:8020"))


def test_inbox_on_yarn_scores_only_appended_rows(directory, write_file, tmp_path):
    write_file(f"{directory}/new/a.txt", b"w1\nw2\n")
    write_file(f"{directory}/new/b.txt._COPYING_", b"w1\n")
    paths = {"model": f"{directory}/m", "predict": f"{directory}/new", "output": f"{directory}/out"}
    run_config(write_config(tmp_path, **paths))
    subprocess.run(
        ["hadoop", "fs", "-appendToFile", "-", f"{directory}/new/a.txt"], input=b"w3\n", check=True
    )
    write_file(f"{directory}/new/c.pdf", b"%PDF-1.7\n")
    with pytest.raises(nbayes.NBayesError, match=r"c\.pdf: it seems to be not text"):
        run_config(write_config(tmp_path, **paths, runner="hadoop"), "predict")
    predictions = run_hadoop_fs("-cat", f"{directory}/out/*-v1.jsonl/part-*")
    entries = storage.list_directory(f"{directory}/out")
    assert [line.split('"')[3] for line in predictions.splitlines()] == [f"{directory}/new/a.txt:3"]
    assert [child.is_directory for child in entries] == [False, True, True]  # two outputs, and the commit log


def test_inbox_does_not_rescore_file_moved_on_hdfs(directory, write_file, tmp_path):
    config_path = write_config(
        tmp_path, model=f"{directory}/m", predict=f"{directory}/new", output=f"{directory}/out"
    )

    def consume_scored_ids():
        outputs = [info.path for info in storage.list_directory(f"{directory}/out") if not info.is_directory]
        ids = [json.loads(line)["id"] for path in outputs for line in read_content(path).splitlines()]
        for path in outputs:
            storage.remove(path)
        return ids

    original_path = write_file(f"{directory}/new/a.csv", b"id,text\na,w1\n")
    run_config(config_path)
    assert consume_scored_ids() == ["a"]

    write_file(f"{directory}/new/done/b.csv", b"id,text\nb,w1\n")
    run_hadoop_fs("-mv", original_path, f"{directory}/new/done/first.csv")
    run_config(config_path, "predict")
    assert consume_scored_ids() == ["b"]
