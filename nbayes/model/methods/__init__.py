"""The Naive Bayes methods, each of which turns counts into parameters and weights."""
