import numpy as np
import pytest

from nbayes.counts.vocabulary import Vocabulary
from nbayes.features.terms import UNWEIGHTED, Terms
from nbayes.model.dictionary.term_index import UNKNOWN_TERM, TermIndex, look_up_terms
from nbayes.storage.blocks import BlockFile, write_blocks

MAX_HASH = 2**64 - 1


def generate_clustered_hashes(rng, count):
    """Return uniform hashes, plus clusters at both ends and in the middle of their range."""
    clusters = [*range(1, 30), *range(2**63, 2**63 + 30), *range(MAX_HASH - 30, MAX_HASH + 1)]
    return np.union1d(rng.integers(1, MAX_HASH, count, np.uint64), np.array(clusters, np.uint64))


def create_terms(hashes):
    """Return one row, in which each term's text is the bytes of its hash."""
    spans = np.repeat(np.arange(len(hashes) + 1, dtype=np.uint32) * 8, 2)[1:-1]
    groups = np.zeros(len(hashes), np.uint16)
    return Terms(np.array([0, len(hashes)]), hashes, groups, UNWEIGHTED, hashes.view(np.uint8), spans)


@pytest.mark.parametrize("memory_bytes", [1 << 30, 2000])
@pytest.mark.parametrize("known_count", [0, 1, 3, 2000])
def test_term_index_returns_ids_and_scales(tmp_path, known_count, memory_bytes):
    rng = np.random.default_rng(known_count)
    hashes = generate_clustered_hashes(rng, 3000)
    known_hashes = np.sort(rng.choice(hashes, known_count, replace=False))
    scales = rng.uniform(1, 2, known_count).astype(np.float32)
    with write_blocks(f"{tmp_path}/vocabulary") as writer:
        for indices in np.array_split(np.arange(known_count), 20):
            writer.add({"fingerprints": known_hashes[indices], "scales": scales[indices]}, len(indices))

    result = look_up_terms(
        TermIndex(BlockFile(f"{tmp_path}/vocabulary"), memory_bytes, 1), create_terms(hashes)
    )
    is_known = np.isin(hashes, known_hashes)
    assert result.term_ids[is_known].tolist() == list(range(known_count))
    assert result.values[is_known].tolist() == scales.tolist()
    assert (result.term_ids[~is_known] == UNKNOWN_TERM).all()
    assert not result.values[~is_known].any()


@pytest.mark.parametrize("count", [0, 100_000])
def test_closed_vocabulary_is_sorted_by_hash(count):
    rng = np.random.default_rng(0)
    vocabulary = Vocabulary()
    hashes = rng.choice(generate_clustered_hashes(rng, count), 3 * count + 1000)
    term_ids = np.empty(len(hashes), np.uint32)
    vocabulary.assign_ids(create_terms(hashes), term_ids)

    result = vocabulary.close()
    unique_hashes, first_indices, frequencies = np.unique(hashes, return_index=True, return_counts=True)
    assert result.hashes.tolist() == unique_hashes.tolist()
    assert result.frequencies.tolist() == frequencies.tolist()
    assert result.term_ids.tolist() == term_ids[first_indices].tolist()
    assert (
        vocabulary.gather(result.term_ids)[1].data[: unique_hashes.nbytes].tobytes()
        == unique_hashes.tobytes()
    )
