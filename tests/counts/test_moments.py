from fractions import Fraction

import numpy as np
import pytest

from nbayes.counts.moments import ExactSums, MomentAccumulator
from nbayes.features.terms import FeatureSpec
from nbayes.schema.definition import Schema

SPEC = FeatureSpec(Schema(numeric=("plain", "any magnitude", "integer", "empty")), numeric_encoding="moments")


@pytest.mark.parametrize("seed", range(3))
def test_moment_sums_are_exact_across_batches_and_chunks(seed):
    rng = np.random.default_rng(seed)
    moments = MomentAccumulator(SPEC)
    any_magnitude = np.ldexp(rng.uniform(-1, 1, 300), rng.integers(-1074, 1024, 300))
    values = np.column_stack([rng.normal(size=300), any_magnitude, rng.poisson(1, 300), [np.nan] * 300])
    values[rng.random(values.shape) < 0.1] = np.nan
    classes = rng.integers(0, 3, 300)
    ranks = np.array([2, 0, 1])
    for rows in np.array_split(np.arange(300), 4):
        moments.add(values[rows], classes[rows])
    counts = moments.to_counts(ranks)
    from_chunks = ExactSums.from_counts(
        [counts[start : start + 50] for start in range(0, len(counts), 50)], SPEC, 3
    )

    for exact in (from_chunks, ExactSums.from_counts([from_chunks.to_counts(SPEC)], SPEC, 3)):
        for column, power, class_index in np.ndindex(exact.sums.shape):
            class_values = values[ranks[classes] == class_index, column]
            expected = sum(Fraction(value) ** power for value in class_values[~np.isnan(class_values)])
            assert Fraction(exact.sums[column, power, class_index], exact.scales[column] ** power) == expected
