"""In-memory models for low-latency prediction, and their reloading on promotion."""
