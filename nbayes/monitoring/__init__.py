"""Checks on a model over time: the promotion gate, prequential accuracy and drift."""
