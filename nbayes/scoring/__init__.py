"""Scoring rows against a dictionary: encoding, top-k ranking, post-processing and explanations."""
