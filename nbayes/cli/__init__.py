"""The `nbayes` command."""
