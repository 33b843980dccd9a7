"""The training stages: plan, row selection, count, build and promote."""
