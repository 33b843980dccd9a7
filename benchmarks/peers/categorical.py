"""pandas, OrdinalEncoder and CategoricalNB, trained on a CSV file."""

import sys

import pandas as pd
from sklearn.naive_bayes import CategoricalNB
from sklearn.preprocessing import OrdinalEncoder

table = pd.read_csv(sys.argv[1])
labels = table.pop("label")
CategoricalNB().fit(OrdinalEncoder().fit_transform(table), labels)
