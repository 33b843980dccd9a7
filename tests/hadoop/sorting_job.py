"""A job that reports progress, compiles a function, and emits each key with its reducer's environment."""

import os

import numba

from nbayes.jobs.base import Job
from nbayes.runtime import progress


class Sorting(Job[None]):
    CONTEXT = None

    def mapper(self, _, task):
        text, key_count = task
        progress.advance(numba.njit(lambda size: size)(len(text)))
        for key in range(key_count):
            yield ["terms", key], None

    def reducer(self, key, _):
        yield key[1], dict(os.environ)
