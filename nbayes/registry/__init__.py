"""The model registry: a directory of immutable versions, and the promotion log that names the current one.

nbayes.json      marks the directory as a model, and has its format version
versions/N/      a manifest, the dictionary, the total counts and the rejected rows
journal/N.json   the promotion log: promotions, refusals and rollbacks
last-runs/       the record of the last run of each type
counts/          the cache of each source's segments and row statistics, for later runs
work/            a work directory and a lease for each run in progress
"""
