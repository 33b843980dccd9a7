"""tf-idf and a linear SVM, on unigrams and bigrams: TRAIN TEST... → the accuracy on each test set."""

import gzip
import sys

from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.pipeline import make_pipeline
from sklearn.svm import LinearSVC

TOKEN_PATTERN = r"[\u3400-\u9fff]|[^\W\u3400-\u9fff]+|[!?$£€%]"


def read_tsv(path: str) -> tuple[list[str], list[str]]:
    with (gzip.open if path.endswith(".gz") else open)(path, "rt", encoding="utf-8", newline="\n") as file:
        rows = [line.partition("\t") for line in file]
    return [text for _, _, text in rows], [label for label, _, _ in rows]


def make_word_vectorizer() -> TfidfVectorizer:
    return TfidfVectorizer(token_pattern=TOKEN_PATTERN, ngram_range=(1, 2), sublinear_tf=True)


def print_accuracies(vectorizer: object) -> None:
    model = make_pipeline(vectorizer, LinearSVC(random_state=0)).fit(*read_tsv(sys.argv[1]))
    print(*(model.score(*read_tsv(path)) for path in sys.argv[2:]))


if __name__ == "__main__":
    print_accuracies(make_word_vectorizer())
