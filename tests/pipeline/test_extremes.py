import pytest

import nbayes
from nbayes.errors import DataError
from tests.support import export_counts, predict_rows, write_tsv


def test_training_handles_huge_line_huge_word_and_missing_final_newline(tmp_path):
    word = "z" * 1_000_000
    data = tmp_path / "data.tsv"
    data.write_text(f"a\t{'x y ' * 12_500_000}\nb\t{word} é\nb\tlast")
    nbayes.train(data, tmp_path / "m", method="multinomial")
    assert set(export_counts(tmp_path / "m")["terms.txt"].splitlines()) == {
        "x\t12500000", "y\t12500000", f"{word}\t1", "é\t1", "last\t1",
    }  # fmt: skip
    assert [row["prediction"] for row in predict_rows(data, tmp_path / "m")] == ["a", "b", "b"]


def test_model_supports_fifty_thousand_classes(tmp_path):
    rows = [(f"c{index}", f"unique{index} shared") for index in range(50_000)]
    nbayes.train(write_tsv(tmp_path / "data.tsv", rows * 2), tmp_path / "m", method="multinomial", shards=2)
    predictions = predict_rows(write_tsv(tmp_path / "test.tsv", rows[::5000]), tmp_path / "m")
    assert [row["prediction"] for row in predictions] == [label for label, _ in rows[::5000]]


def test_training_rejects_too_many_classes(tmp_path):
    rows = [(f"c{index // 3}", "some words") for index in range(3 * 66_000)]
    with pytest.raises(DataError, match="65,000"):
        nbayes.train(write_tsv(tmp_path / "data.tsv", rows), tmp_path / "m", method="multinomial")
