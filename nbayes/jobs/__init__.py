"""The MapReduce jobs, one to a file."""
