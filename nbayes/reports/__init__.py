"""Read-only views of a model registry: status, inspection, version history, export and the HTML report."""
