"""The `suspects` command: finding rows whose labels are probably wrong."""
