"""Process-level utilities: thread pools, allocator tuning and progress reporting."""
