"""The job runners: one in this process, and one for Hadoop."""
