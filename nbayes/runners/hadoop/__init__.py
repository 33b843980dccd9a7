"""The runner for a YARN cluster. See docs/hadoop.md."""
