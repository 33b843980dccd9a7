"""Moves and rewrites in an inbox in an object store, which has no file IDs and no renames."""

import json

from deltalake import DeltaTable, write_deltalake

from nbayes import storage
from tests.pipeline.inbox_support import trained_directory  # noqa: F401
from tests.pipeline.test_inbox_delta import make_rows
from tests.support import run_config, write_config


def test_inbox_on_s3_scores_only_new_rows(s3, trained_directory, tmp_path):  # noqa: F811
    config = write_config(tmp_path, model=f"{trained_directory}/m", predict=f"{s3}/new", output=f"{s3}/out")
    table = tmp_path / "table"

    def upload_text(name, text):
        with storage.create(f"{s3}/new/{name}") as stream:
            stream.write(text.encode())

    def append_rows(ids):
        write_deltalake(table, make_rows(ids), mode="append")
        DeltaTable(table).optimize.compact()
        for path in table.rglob("*.*"):
            storage.copy(str(path), f"{s3}/new/{path.relative_to(tmp_path)}")

    def score_ids():
        run_config(config, "predict")
        ids = []
        for output in storage.list_directory(f"{s3}/out"):
            if not output.is_directory:
                ids += [
                    json.loads(line)["id"] for line in storage.fetch(output.path, output.size)[0].splitlines()
                ]
                storage.remove(output.path)
        return sorted(ids)

    upload_text("a.csv", "id,text\na,w1\n")
    upload_text("b.csv", "id,text\nb,w1\n")
    append_rows("x")
    assert score_ids() == list("abx")
    storage.remove(f"{s3}/new/a.csv")
    upload_text("done/first.csv", "id,text\na,w1\n")
    upload_text("b.1.csv", "id,text\nb,w1\nc,w1\n")
    upload_text("b.csv", "id,text\nd,w1\n")
    append_rows("y")
    assert score_ids() == list("cdy")
    upload_text("a.csv", "id,text\na,w1\n")
    assert score_ids() == ["a"]
