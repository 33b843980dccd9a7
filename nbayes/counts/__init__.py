"""Counting terms by class into segments, which can be added and subtracted; and the sample of rows."""
