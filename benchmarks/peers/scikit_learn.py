"""CountVectorizer + MultinomialNB: `train DATA MODEL`, or `predict DATA MODEL OUTPUT`."""

import json
import pickle
import sys

from sklearn.feature_extraction.text import CountVectorizer
from sklearn.naive_bayes import MultinomialNB

BATCH_SIZE = 50_000  # or the probabilities of many classes would fill the memory

action, data, model, *output = sys.argv[1:]
with open(data, encoding="utf-8", newline="\n") as file:
    labels, texts = zip(*(line.split("\t", 1) for line in file), strict=True)

if action == "train":
    vectorizer = CountVectorizer(token_pattern=r"\w+")
    classifier = MultinomialNB().fit(vectorizer.fit_transform(texts), labels)
    with open(model, "wb") as file:
        pickle.dump((vectorizer, classifier), file, protocol=5)
else:
    with open(model, "rb") as file:
        vectorizer, classifier = pickle.load(file)
    with open(output[0], "w") as file:
        for start in range(0, len(texts), BATCH_SIZE):
            probabilities = classifier.predict_proba(vectorizer.transform(texts[start : start + BATCH_SIZE]))
            best = zip(
                classifier.classes_[probabilities.argmax(axis=1)].tolist(),
                probabilities.max(axis=1).tolist(),
                strict=True,
            )
            for line, (label, probability) in enumerate(best, start + 1):
                print(
                    json.dumps({"id": f"{data}:{line}", "prediction": label, "probability": probability}),
                    file=file,
                )
