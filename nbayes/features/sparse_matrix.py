"""Sparse matrix input, as from a vectorizer. A row is serialized as text: `column value column value …`."""

import math
from typing import Any

import numpy as np

from nbayes.errors import DataError
from nbayes.features.terms import MatrixSpec, Terms
from nbayes.features.tokenizer import tokenize
from nbayes.native import U8, U32, OutU32, kernel
from nbayes.native.strings import StringArray
from nbayes.schema.arrow import numpy_to_arrow
from nbayes.schema.definition import WEIGHT_UNIT
from nbayes.schema.values import cast_to_text

VALUE_BITS = 24  # of the largest training value, which allows far larger values in new rows


def infer_matrix_spec(matrix: Any, weights: np.ndarray | None = None) -> MatrixSpec:
    """Return the width and fixed-point unit for a sparse training `matrix` with optional row `weights`."""
    max_value = float(matrix.max()) if matrix.nnz else 1.0
    fraction_bits = min(40, VALUE_BITS - math.frexp(max_value)[1])
    if weights is not None:  # Weights are in fixed point too, and the sum of all counts must fit 62 bits.
        fraction_bits = min(
            fraction_bits, 62 - math.frexp(float(np.nansum(matrix.T @ weights)) * WEIGHT_UNIT)[1]
        )
    return MatrixSpec(matrix.shape[1], 2 ** max(0, fraction_bits))


def serialize_matrix_rows(matrix: Any, spec: MatrixSpec) -> StringArray:
    """Return each row of a sparse matrix or 2-D array as text."""
    if getattr(matrix, "shape", ())[1:] != (spec.width,):
        raise DataError(
            f"This model takes a matrix with {spec.width:,} columns, like the one it was fitted on."
        )
    row_offsets, columns, values = _convert_to_csr(matrix)
    counts = np.maximum(1, np.rint(values * float(spec.unit)))
    if not np.all((values > 0) & (counts < 2**32)):
        raise DataError(
            f"Negative values in data, or ones above {2**32 / spec.unit:g}: a matrix holds counts."
        )
    space = StringArray.from_list(" ")
    entries = StringArray.concatenate_elementwise(
        [_format_integers(columns), space, _format_integers(counts), space], len(counts)
    )
    offsets = np.append(0, entries.ends)[row_offsets]
    return StringArray(entries.data, offsets[:-1], offsets[1:])


def _convert_to_csr(matrix: Any) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the row offsets, column indices and values of the nonzero entries of `matrix`."""
    if hasattr(matrix, "tocsr"):
        matrix = matrix.tocsr(copy=True)
        matrix.sum_duplicates()
        matrix.eliminate_zeros()
        return matrix.indptr, matrix.indices, matrix.data
    matrix = np.asarray(matrix, np.float64)
    rows, columns = np.nonzero(matrix)
    return np.searchsorted(rows, np.arange(len(matrix) + 1)), columns, matrix[rows, columns]


def _format_integers(values: np.ndarray) -> StringArray:
    return cast_to_text(numpy_to_arrow(values.astype(np.int64)))


def extract_matrix_terms(texts: StringArray) -> Terms:
    """Return a term for each nonzero entry of the serialized rows `texts`, weighted by its value."""
    tokens = tokenize(texts, symbols=False)
    if (tokens.offsets % 2).any():
        raise DataError(
            "This model was fitted on a sparse matrix, and takes only such matrices, from Python."
        )
    spans = tokens.spans.reshape(-1, 2, 2)  # (entry, column or value, start or end)
    weights = np.empty(len(tokens) // 2, np.uint32)
    _parse_integers(tokens.text, spans[:, 1].ravel(), weights)
    return Terms(
        offsets=tokens.offsets // 2,
        hashes=tokens.hashes[::2].copy(),
        groups=tokens.groups[::2].copy(),
        weights=weights,
        text=tokens.text,
        spans=spans[:, 0].ravel(),
    )


@kernel
def _parse_integers(text: U8, spans: U32, values: OutU32) -> None:
    for token in range(len(values)):
        value = 0
        for offset in range(spans[2 * token], spans[2 * token + 1]):
            value = 10 * value + (text[offset] & 0xF)
        values[token] = value
