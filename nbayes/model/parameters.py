"""The part of a model whose size doesn't depend on the vocabulary.

Every method scores alike. With x the row's value for each known term,

    score(class) = bias + Σ features · coefficients + Σ x · weight(term, class)

where a feature is the sum of x over one feature group, or a power of a Gaussian column. The weights are
sparse: they exist only for the (term, class) entries that have a nonzero count.
"""

from dataclasses import dataclass, field
from functools import cached_property, partial

import msgspec
import numpy as np

from nbayes.features.groups import FeatureGroups, get_feature_groups
from nbayes.features.numeric import BinEdges, Binning
from nbayes.features.terms import FeatureSpec
from nbayes.model.decision_policy import DecisionPolicy
from nbayes.storage.blocks import BlockFile, write_block

# Field of `Parameters` → the array's name in the stored file.
STORED_ARRAY_NAMES = {
    "class_counts": "documents",
    "log_prior": "log_prior",
    "bias": "bias",
    "no_evidence_bias": "blank",
    "coefficients": "coefficients",
    "centers": "centres",
    "limits": "limits",
    "column_weights": "column_weights",
    "leave_one_out_sums": "sums",
}

_create_empty_array = partial(np.empty, 0)


@dataclass(frozen=True)
class Parameters:
    spec: FeatureSpec
    labels: list[str]
    class_counts: np.ndarray
    log_prior: np.ndarray
    bias: np.ndarray
    no_evidence_bias: np.ndarray  # the scores of a row with no known term
    coefficients: np.ndarray  # (n_features, n_classes)
    edges: tuple[BinEdges, ...] = ()  # of the numeric columns, if they are binned
    centers: np.ndarray = field(default_factory=_create_empty_array)  # of those, if they are Gaussian
    limits: np.ndarray = field(default_factory=_create_empty_array)  # (2, n_columns), if values are clipped
    column_weights: np.ndarray = field(default_factory=_create_empty_array)  # of text columns, if they differ
    decision_policy: DecisionPolicy = field(default_factory=DecisionPolicy)
    # Only a dictionary of `LeaveOneOutMultinomial` has these.
    leave_one_out_sums: np.ndarray = field(default_factory=_create_empty_array)
    aliases: dict[str, str] = field(default_factory=dict)  # a label in the data → its class

    @cached_property
    def binning(self) -> Binning:
        return Binning(self.edges)

    @cached_property
    def groups(self) -> FeatureGroups:
        return get_feature_groups(self.spec)

    def write(self, path: str, build_id: str) -> None:
        """Write the parameters file. All files of one dictionary have the same `build_id`."""
        write_block(
            path,
            {stored: getattr(self, name) for name, stored in STORED_ARRAY_NAMES.items()},
            build=build_id,
            spec=self.spec,
            labels=self.labels,
            edges=self.edges,
            decisions=self.decision_policy,
            aliases=self.aliases,
        )

    @classmethod
    def read(cls, file: BlockFile) -> "Parameters":
        block = file[0]
        return cls(
            spec=msgspec.convert(file.meta["spec"], FeatureSpec),
            labels=file.meta["labels"],
            edges=tuple(map(tuple, file.meta["edges"])),
            decision_policy=msgspec.convert(file.meta.get("decisions", {}), DecisionPolicy),
            aliases=file.meta.get("aliases", {}),
            **{name: block[stored] for name, stored in STORED_ARRAY_NAMES.items() if stored in block},
        )
