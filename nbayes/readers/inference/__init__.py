"""Schema inference from the first rows of a few files."""
