"""The names that nbayes reserves in and beside a model directory. File discovery skips them unless named."""

MODEL_MARKER = "nbayes.json"
MODEL_ENTRIES = (MODEL_MARKER, "journal", "versions", "counts", "work", "last-runs")
REJECTED_SUFFIX = ".rejected.jsonl"
AD_HOC_SUFFIX = ".trials"
