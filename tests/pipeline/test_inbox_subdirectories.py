"""An inbox's subdirectories don't change how its files are read."""

from tests.support import read_jsonl, run_config, write_config


def test_text_file_in_a_subdirectory_is_read_by_line(tmp_path):
    config_file = write_config(tmp_path, keep=["text"])
    (tmp_path / "new/done").mkdir()
    (tmp_path / "new/a.txt").write_text("w1 w2\nw3 w4\n")
    (tmp_path / "new/done/b.txt").write_text("w5 w6\nw7 w8\n")
    run_config(config_file)
    texts = [row["text"] for path in tmp_path.glob("out/*.jsonl") for row in read_jsonl(path)]
    assert sorted(texts) == ["w1 w2", "w3 w4", "w5 w6", "w7 w8"]
