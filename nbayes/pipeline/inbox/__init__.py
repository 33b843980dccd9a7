"""Scoring each row that arrives in an inbox exactly once.

This works like Git's rename detection. A commit log entry is *stale* if its file has changed or disappeared
since the previous run. Content that appeared in the same interval may match a stale entry, once, and is then
not scored. Stale entries that match nothing expire.
"""
