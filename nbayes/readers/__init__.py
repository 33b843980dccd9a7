"""Reading input: data sources list files, partition them into splits, and parse those into batches."""
