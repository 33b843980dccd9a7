"""Formatting scores as output rows, and writing them to a file, a directory or a stream."""
