"""Feature contributions: the terms that most favor a row's top class over the runner-up."""

import itertools
from dataclasses import dataclass
from typing import Annotated

import msgspec
import numpy as np

from nbayes.model.parameters import Parameters
from nbayes.native import U32, Matrix, OutMatrix, kernel, make_writable_array_type
from nbayes.native.strings import StringArray
from nbayes.scoring.top_k import Classes, TopK
from nbayes.storage.blocks import Block

OutIndices = Annotated[np.ndarray, make_writable_array_type(np.int64, 2)]

MAX_LISTED_TERMS = 5  # for each row


class FeatureContribution(msgspec.Struct, frozen=True, gc=False):
    term: str
    weight: float  # what it adds to the natural log odds


@dataclass(frozen=True)
class ExplanationTerms:
    """The terms that may explain some rows. Each shard computes what they add to two of its classes."""

    rows: np.ndarray  # uint32: each term's row index
    groups: np.ndarray
    texts: StringArray
    text_columns: np.ndarray  # uint8: each term's `Terms.column`

    @classmethod
    def concatenate(cls, parts: list["ExplanationTerms"]) -> "ExplanationTerms":
        if len(parts) == 1:
            return parts[0]
        return cls(
            rows=np.concatenate([part.rows for part in parts]),
            groups=np.concatenate([part.groups for part in parts]),
            texts=StringArray.concatenate([part.texts for part in parts]),
            text_columns=np.concatenate([part.text_columns for part in parts]),
        )

    @classmethod
    def from_block(cls, block: Block) -> "ExplanationTerms":
        return cls(
            rows=block["evidence rows"],
            groups=block["evidence groups"],
            texts=StringArray.from_block(block, "evidence"),
            text_columns=block["evidence columns"],
        )

    def to_block(self) -> Block:
        return {
            "evidence rows": self.rows,
            "evidence groups": self.groups,
            "evidence columns": self.text_columns,
            **self.texts.to_block("evidence"),
        }

    def select_strongest(
        self, contributions: np.ndarray, row_count: int
    ) -> tuple["ExplanationTerms", np.ndarray]:
        """Return the terms to list and their `contributions`, by row and then by descending margin."""
        top_indices = np.full((row_count, MAX_LISTED_TERMS), -1)
        _find_strongest_terms(self.rows, contributions, np.zeros(top_indices.shape), top_indices)
        indices = top_indices[top_indices >= 0]
        terms = ExplanationTerms(
            self.rows[indices], self.groups[indices], self.texts[indices], self.text_columns[indices]
        )
        return terms, contributions[indices]


def merge_contributions(
    term_rows: np.ndarray, combined: TopK, parts: list[tuple[TopK, np.ndarray]]
) -> np.ndarray:
    """Return what each term adds to the top two classes of `combined`, of shape (n_terms, 2).

    `parts` are the rankings that were combined, each with its contributions.
    """
    merged = np.empty((len(term_rows), 2))
    for ranking, contributions in parts:
        _copy_contributions(term_rows, ranking.classes, contributions, combined.classes, merged)
    return merged


def explain_predictions(
    parameters: Parameters, ranking: TopK, terms: ExplanationTerms, contributions: np.ndarray
) -> tuple[np.ndarray, list[list[FeatureContribution]]]:
    """Return each row's margin and contributions. With "prior" and "all other terms", they sum to it."""
    listed = list_top_contributions(parameters, terms, contributions, len(ranking.normalizers))
    biases = parameters.log_prior
    if shifts := parameters.decision_policy.shifts:
        biases = biases + [shifts.get(label, 0.0) for label in parameters.labels]
    margins = (ranking.scores[:, 0] - ranking.scores[:, 1]).round(6)
    priors = (biases[ranking.classes[:, 0]] - biases[ranking.classes[:, 1]]).round(6)
    listed_sums = [sum(contribution.weight for contribution in row) for row in listed]
    remainders = (margins - priors - listed_sums).round(6) + 0.0  # The addition turns -0.0 into 0.0.
    for row, prior, remainder in zip(listed, priors.tolist(), remainders.tolist(), strict=True):
        row += FeatureContribution("prior", prior), FeatureContribution("all other terms", remainder)
    return margins, listed


def list_top_contributions(
    parameters: Parameters, terms: ExplanationTerms, contributions: np.ndarray, row_count: int
) -> list[list[FeatureContribution]]:
    """Return, for each row, the terms for which column 0 of `contributions` most exceeds column 1."""
    terms, contributions = terms.select_strongest(contributions, row_count)
    names = parameters.groups.describe(terms.texts, terms.groups, parameters.edges)
    names = parameters.groups.prefix_text_columns(names, terms.groups, terms.text_columns)
    margins = (contributions[:, 0] - contributions[:, 1]).round(6)
    listed = list(map(FeatureContribution, names, margins.tolist()))
    offsets = np.searchsorted(terms.rows, np.arange(row_count + 1)).tolist()
    return [listed[start:end] for start, end in itertools.pairwise(offsets)]


@kernel
def _find_strongest_terms(
    term_rows: U32, contributions: Matrix, top_margins: OutMatrix, top_indices: OutIndices
) -> None:
    """Find each row's terms with the largest positive margins, by stable insertion sort."""
    for term in range(len(term_rows)):
        row = term_rows[term]
        margin = contributions[term, 0] - contributions[term, 1]
        rank = MAX_LISTED_TERMS - 1
        if margin > top_margins[row, rank]:
            while rank and margin > top_margins[row, rank - 1]:
                top_margins[row, rank] = top_margins[row, rank - 1]
                top_indices[row, rank] = top_indices[row, rank - 1]
                rank -= 1
            top_margins[row, rank] = margin
            top_indices[row, rank] = term


@kernel
def _copy_contributions(
    term_rows: U32, classes: Classes, contributions: Matrix, combined_classes: Classes, merged: OutMatrix
) -> None:
    for term in range(len(term_rows)):
        for rank in range(contributions.shape[1]):
            for combined_rank in range(2):
                if classes[term_rows[term], rank] == combined_classes[term_rows[term], combined_rank]:
                    merged[term, combined_rank] = contributions[term, rank]
