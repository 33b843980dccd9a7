"""Parsers for the settings whose values have a syntax: sizes, priors, renames and recall targets."""

import math
import re
from collections.abc import Iterable
from contextlib import suppress
from typing import TypeVar

import msgspec

from nbayes.config.label_values import normalize_label
from nbayes.errors import SettingError

MIN_MEMORY_BYTES = 1 << 20
SIZE_UNITS = {"K": 1 << 10, "M": 1 << 20, "G": 1 << 30, "T": 1 << 40}

Value = TypeVar("Value")


def parse_size(size: str) -> int:
    """Return the number of bytes in a `memory` value such as `256MB`."""
    match = re.fullmatch(r"\s*(\d+(?:\.\d+)?)\s*([KMGT])(?:I?B)?\s*", size.upper())
    byte_count = int(float(match[1]) * SIZE_UNITS[match[2]]) if match else 0
    if byte_count < MIN_MEMORY_BYTES:
        raise SettingError(
            f"expected a size of at least 1MB, such as 256MB or 2GB, not {size!r}.",
            setting="memory",
            value=size,
        )
    return byte_count


def parse_prior_weights(prior: str | dict[str, float]) -> dict[str, float]:
    """Return each class's weight in an explicit `prior`: a mapping, a JSON object or `label=weight,…`."""
    try:
        if isinstance(prior, dict):
            items = list(prior.items())
        elif prior.lstrip().startswith("{"):
            items = list(msgspec.json.decode(prior, type=dict[str, float]).items())
        else:
            entries = (entry.rsplit("=", 1) for entry in prior.split(","))
            items = [(label, float(weight)) for label, weight in entries]
    except (ValueError, msgspec.DecodeError):
        raise SettingError(
            f"expected empirical, uniform or LABEL=WEIGHT,… not {prior!r}.", setting="prior", value=prior
        ) from None
    weights = _index_by_label(items, setting="prior", value=prior)
    if not all(0 <= weight < math.inf for weight in weights.values()) or not any(weights.values()):
        raise SettingError(
            f"weights must be finite, not negative and not all zero, but are {prior!r}.",
            setting="prior",
            value=prior,
        )
    return weights


def parse_label_renames(rename: tuple[str, ...] | dict[str, str]) -> dict[str, str]:
    """Return each renamed class's final name. Renames are transitive: with a=b and b=c, a maps to c."""
    if isinstance(rename, dict):
        items = list(rename.items())
    else:
        entries = (entry for text in rename for entry in (text.split(",") if text.count("=") > 1 else [text]))
        items = [(old, new) for old, _, new in (entry.partition("=") for entry in entries)]
    items = [
        (old, normalize_label(new)) for old, new in items if normalize_label(old) != normalize_label(new)
    ]
    direct_renames = _index_by_label(items, setting="rename", value=rename)
    if invalid := [f"{old}={new}" for old, new in direct_renames.items() if not (old and new)]:
        raise SettingError(
            f"expected OLD=NEW, with neither empty, not {invalid[0]!r}.", setting="rename", value=rename
        )
    final_names = direct_renames
    for _ in direct_renames:
        final_names = {old: direct_renames.get(new, new) for old, new in final_names.items()}
    if cyclic := direct_renames.keys() & final_names.values():
        raise SettingError(f"the renames of {min(cyclic)!r} form a cycle.", setting="rename", value=rename)
    return final_names


def parse_recall_targets(target_recall: tuple[str, ...] | dict[str, float]) -> dict[str, float]:
    """Return the target recall of each class in `target_recall`, sorted by label."""
    with suppress(ValueError):
        if isinstance(target_recall, dict):
            items = list(target_recall.items())
        else:
            entries = (entry for text in target_recall for entry in re.split(r"(?<=\d),(?=.*=)", text))
            items = [
                (label, float(recall)) for label, _, recall in (entry.rpartition("=") for entry in entries)
            ]
        recalls = _index_by_label(items, setting="target_recall", value=target_recall)
        if all(label and 0 < recall < 1 for label, recall in recalls.items()):
            return dict(sorted(recalls.items()))
    raise SettingError(
        f"expected CLASS=RECALL, such as spam=0.8, not {str(target_recall).strip('(),')}.",
        setting="target_recall",
        value=target_recall,
    )


def _index_by_label(items: Iterable[tuple[str, Value]], setting: str, value: object) -> dict[str, Value]:
    """Return the `items` of a setting's `value` by normalized label. A class may have only one item."""
    by_label: dict[str, Value] = {}
    for raw_label, item in items:
        label = normalize_label(raw_label)
        if label in by_label and by_label[label] != item:
            raise SettingError(
                f"the class {label!r} is given both {by_label[label]!r} and {item!r}.",
                setting=setting,
                value=value,
            )
        by_label[label] = item
    return by_label
