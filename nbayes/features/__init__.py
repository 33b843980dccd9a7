"""Feature extraction: turning rows into hashed terms."""
