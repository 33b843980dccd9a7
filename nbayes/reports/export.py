"""`nbayes export`: a version's counts as tab-separated text."""

import unicodedata
from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from nbayes import storage
from nbayes.config.settings import Settings
from nbayes.counts.matrix import CountMatrix
from nbayes.counts.moments import ExactSums
from nbayes.counts.segments import open_segment_sum
from nbayes.counts.statistics import CountStatistics
from nbayes.errors import SettingError
from nbayes.features.groups import get_feature_groups
from nbayes.features.numeric import decode_numbers
from nbayes.features.terms import UNIT_LENGTH, FeatureSpec
from nbayes.messages import format_setting, get_logger
from nbayes.native.strings import StringArray
from nbayes.output.destination import Destination, get_destination_type
from nbayes.registry.model_registry import ModelRegistry
from nbayes.registry.version import Manifest, ModelVersion
from nbayes.runtime import progress
from nbayes.schema.definition import WEIGHT_UNIT

log = get_logger(__name__)

ESCAPES = {"\\": "\\\\", "\t": "\\t", "\n": "\\n", "\r": "\\r"}
MOMENT_NAMES = ("count", "sum", "sum of squares")

Chunk = tuple[pa.Buffer, pa.Buffer]  # lines of dict2.txt, and the corresponding lines of terms.txt


def export_counts(registry: ModelRegistry, number: int | None, output: storage.Path) -> None:
    """Write the counts of version `number`, by default the current one, into the directory `output`.

    dict1.txt has a line for each class, dict2.txt for each nonzero entry, and terms.txt for each term.
    """
    version = registry.get_version(number)
    directory = storage.make_absolute(output)
    protected = [registry.get_protected_training_data()]
    if get_destination_type(output) != "directory":
        raise SettingError(
            f"{output}: an export is three files, so name a directory. A trailing / makes any name one."
        )
    classes_output, entries_output, terms_output = (
        Destination.for_file(f"{directory}/{name}", protected)
        for name in ("dict1.txt", "dict2.txt", "terms.txt")
    )
    manifest = version.manifest
    permissions = version.get_permissions(directory)
    labels = _escape_fields(list(manifest.class_counts))
    with entries_output.open(permissions) as entries_file, terms_output.open(permissions) as terms_file:
        totals = open_segment_sum(version.totals_paths, list(manifest.class_counts))
        format_counts = partial(_format_counts, spec=manifest.spec, labels=labels)
        with progress.show_bar("Export", len(totals.plan_read_ranges()), "steps"):
            for entry_lines, term_lines in totals.map(format_counts, Settings().thread_count):
                entries_file.write(entry_lines)
                terms_file.write(term_lines)
                progress.advance(1)
        if manifest.spec.numeric_encoding == "moments":
            for entry_lines, term_lines in _format_moments(version, labels):
                entries_file.write(entry_lines)
                terms_file.write(term_lines)
        with classes_output.open(permissions) as classes_file:
            classes_file.write(_format_class_sizes(manifest, labels))
    log.info("Wrote dict1.txt, dict2.txt and terms.txt to %s", directory)
    if manifest.spec.weighting == "unit" and manifest.spec.schema.text:
        log.warning(
            "The values for words are weights, not counts: auto scales each document to unit length. "
            "Train with %s for plain counts.",
            format_setting("method", "multinomial"),
        )


def _format_class_sizes(manifest: Manifest, labels: pa.Array) -> pa.Buffer:
    weights = manifest.class_weights
    sizes = [
        weights[label] / WEIGHT_UNIT if weights else count for label, count in manifest.class_counts.items()
    ]
    return _join_lines(labels, _cast_to_strings(sizes))


def _format_counts(counts: CountMatrix, spec: FeatureSpec, labels: pa.Array) -> Chunk:
    if spec.numeric_encoding == "moments":
        counts = counts[~get_feature_groups(spec).is_numeric[counts.groups]]
    terms = _format_terms(counts, spec)
    term_indices = counts.repeat_per_entry(np.arange(len(counts)))
    values = _format_values(counts.counts, counts.groups[term_indices], spec)
    return (
        _join_lines(labels.take(counts.classes), terms.take(term_indices), values),
        _join_lines(terms, _format_values(counts.totals, counts.groups, spec)),
    )


def _format_terms(counts: CountMatrix, spec: FeatureSpec) -> pa.Array:
    """Return each term's text. In a model of a table, its column and a tab come first."""
    texts = counts.texts.to_arrow()
    groups = get_feature_groups(spec)
    is_numeric = groups.is_numeric[counts.groups]
    if is_numeric.any():
        texts = pc.replace_with_mask(
            texts, is_numeric, _cast_to_strings(decode_numbers(counts.texts[is_numeric]))
        )
    # Before Arrow 26, utf8_normalize doesn't compose combining characters.
    needs_nfc = groups.is_text[counts.groups] & ~pc.string_is_ascii(texts).to_numpy(zero_copy_only=False)
    if needs_nfc.any():
        composed = [unicodedata.normalize("NFC", word) for word in counts.texts[needs_nfc].to_list()]
        texts = pc.replace_with_mask(texts, needs_nfc, _cast_to_strings(composed))
    if not spec.columns:
        return texts
    return _join_fields([_escape_fields(groups.columns).take(counts.groups), _escape_fields(texts)], "\t")


def _format_values(counts: np.ndarray, groups: np.ndarray, spec: FeatureSpec) -> pa.Array:
    """Return fixed-point `counts` as decimal strings. `groups` has the feature group of each."""
    counts = counts if spec.count_unit == 1 else counts / spec.count_unit
    if spec.weighting != "unit" or not spec.schema.text:
        return _cast_to_strings(counts)
    return pc.if_else(
        get_feature_groups(spec).is_text[groups],
        _cast_to_strings((counts / UNIT_LENGTH).round(5)),
        _cast_to_strings(counts),
    )


def _format_moments(version: ModelVersion, labels: pa.Array) -> Iterator[Chunk]:
    spec = version.manifest.spec
    statistics = CountStatistics.read(version.statistics_path, list(version.manifest.class_counts))
    exact = ExactSums.from_counts([statistics.numeric_counts], spec, len(labels))
    for column, sums_by_power, scale in zip(spec.schema.numeric, exact.sums, exact.scales, strict=True):
        for power, (name, sums) in enumerate(zip(MOMENT_NAMES, sums_by_power, strict=True)):
            term = _join_fields([_escape_fields([column]), _cast_to_strings([name])], "\t")
            unit = scale**power * spec.count_unit
            yield (
                _join_lines(
                    labels, pa.repeat(term[0], len(labels)), _cast_to_strings((sums / unit).astype(float))
                ),
                _join_lines(term, _cast_to_strings([sums.sum() / unit])),
            )


def _cast_to_strings(values: Sequence[object] | np.ndarray) -> pa.Array:
    return pa.array(values).cast(pa.large_string())


def _escape_fields(values: Sequence[str] | pa.Array) -> pa.Array:
    escaped = _cast_to_strings(values)
    for character, escape in ESCAPES.items():
        escaped = pc.replace_substring(escaped, character, escape)
    return escaped


def _join_fields(fields: Sequence[pa.Array | pa.Scalar], separator: str) -> pa.Array:
    return pc.binary_join_element_wise(*fields, pa.scalar(separator, pa.large_string()))


def _join_lines(*columns: pa.Array) -> pa.Buffer:
    """Return the rows of `columns` as tab-separated, newline-terminated lines."""
    last_column = _join_fields([columns[-1], pa.scalar("", pa.large_string())], "\n")
    lines = StringArray.from_arrow(_join_fields([*columns[:-1], last_column], "\t"))
    return pa.py_buffer(lines.data[: lines.ends.max(initial=0)])
