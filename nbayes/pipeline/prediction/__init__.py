"""The prediction stages: plan, score, combine, and commit or evaluate. Start at run.py."""
