"""fastText, with bigrams and enough epochs for small sets: TRAIN TEST... → the accuracies."""

import re
import sys
import tempfile

import fasttext

from benchmarks.peers.svm import TOKEN_PATTERN, read_tsv


def convert_file(path: str, directory: str) -> str:
    with tempfile.NamedTemporaryFile("w", encoding="utf-8", dir=directory, delete=False) as file:
        for text, label in zip(*read_tsv(path), strict=True):
            print("__label__" + label.replace(" ", "_"), *re.findall(TOKEN_PATTERN, text.lower()), file=file)
    return file.name


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as directory:
        train, *tests = (convert_file(path, directory) for path in sys.argv[1:])
        model = fasttext.train_supervised(train, epoch=25, lr=1.0, wordNgrams=2, thread=1, verbose=0)
        print(*(model.test(test)[1] for test in tests))
