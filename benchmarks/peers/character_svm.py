"""The same SVM on unigrams, bigrams and character 2- to 5-grams: TRAIN TEST... → the accuracies."""

from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.pipeline import make_union

from benchmarks.peers.svm import make_word_vectorizer, print_accuracies

if __name__ == "__main__":
    char_ngrams = TfidfVectorizer(analyzer="char_wb", ngram_range=(2, 5), sublinear_tf=True, min_df=2)
    print_accuracies(make_union(make_word_vectorizer(), char_ngrams))
