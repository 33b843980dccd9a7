"""Column types, row batches, and the casting and normalization of cell values."""
