"""A table's peers: TRAIN TEST → the accuracies of logistic regression, CategoricalNB and GaussianNB."""

import sys
import warnings

import numpy as np
import pandas as pd
from sklearn.compose import make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.naive_bayes import CategoricalNB, GaussianNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import (
    FunctionTransformer,
    KBinsDiscretizer,
    OneHotEncoder,
    OrdinalEncoder,
    StandardScaler,
)


def compute_accuracies(train: pd.DataFrame, test: pd.DataFrame) -> list[float]:
    train_labels = train.pop("label")
    test_labels = test.pop("label")
    numeric = list(train.select_dtypes("number"))
    categorical = [column for column in train if column not in numeric]
    codes = make_pipeline(
        OrdinalEncoder(handle_unknown="use_encoded_value", unknown_value=-1, encoded_missing_value=-1),
        FunctionTransformer(lambda codes: np.asarray(codes) + 1),
    )
    peers = [
        (OneHotEncoder(handle_unknown="ignore"), StandardScaler(), LogisticRegression(max_iter=2000)),
        (codes, KBinsDiscretizer(10, encode="ordinal"), CategoricalNB()),
        (codes, "passthrough", GaussianNB()),
    ]
    accuracies = []
    for categories, numbers, model in peers:
        imputed = make_pipeline(SimpleImputer(strategy="median"), numbers)
        columns = make_column_transformer((categories, categorical), (imputed, numeric))
        accuracies.append(make_pipeline(columns, model).fit(train, train_labels).score(test, test_labels))
    return accuracies


if __name__ == "__main__":
    warnings.simplefilter("ignore")  # of bins that coincide
    print(*compute_accuracies(*(pd.read_csv(path, na_values="?") for path in sys.argv[1:])))
