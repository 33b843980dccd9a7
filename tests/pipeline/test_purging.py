"""purge erases a deleted row, and leaves a model that can be trained incrementally."""

import pytest

import nbayes
from nbayes.errors import ModelError
from tests.support import export_counts, generate_tickets, run_cli, snapshot_directory, write_csv

SECRET_ROW = {"id": "T-x", "body": "zorbulax pays from 77123456789", "channel": "quuxmail", "label": "c0"}
SECRET_WORDS = (b"zorbulax", b"77123456789", b"quuxmail")


def find_secrets(directory):
    files = snapshot_directory(directory)
    return [path for path, content in files.items() if any(word in content for word in SECRET_WORDS)]


@pytest.mark.parametrize("settings", [{}, {"method": "multinomial", "latest_by": "id"}])
@pytest.mark.parametrize("deletes_file", [False, True])
def test_purge_leaves_no_byte_of_a_deleted_row(tmp_path, settings, deletes_file):
    data = tmp_path / "data"
    model = tmp_path / "m"
    for day in range(3):
        write_csv(data / f"{day}.csv", generate_tickets(day) + ([SECRET_ROW] if day == 1 else []))
        nbayes.train(data, model, **settings)
    write_csv(data / "1.csv", generate_tickets(1))
    if deletes_file:
        (data / "1.csv").unlink()
    expected = snapshot_directory(model)
    with pytest.raises(ModelError, match=r"Version 3 serves, and was trained on .*1\.csv"):
        nbayes.purge(model)
    assert snapshot_directory(model) == expected

    nbayes.train(data, model, **settings)
    assert find_secrets(model)
    process = run_cli("purge", "--model", model)
    assert process.returncode == 0
    assert "2, 3" in process.stdout + process.stderr
    assert not find_secrets(model)
    assert not any(nbayes.purge(model).values())

    write_csv(data / "3.csv", generate_tickets(3))
    assert nbayes.train(data, model, **settings)["status"] == "promoted"
    nbayes.train(data, tmp_path / "fresh", **settings)
    assert export_counts(model) == export_counts(tmp_path / "fresh")
    assert not find_secrets(model)
