"""The one path from a batch of rows to predictions, for files, standard input and `nbayes.load` alike."""

import math
from collections.abc import Iterable, Iterator, Sequence
from itertools import compress
from typing import Any, Literal, NamedTuple

import msgspec
import numpy as np

from nbayes.config.settings import Settings
from nbayes.messages import format_name_list, get_logger
from nbayes.model.decision_policy import DecisionPolicy
from nbayes.native.strings import StringArray
from nbayes.schema.batch import Batch, Rows
from nbayes.schema.column_names import normalize_column_name
from nbayes.schema.definition import Schema
from nbayes.schema.values import clear_cells, replace_cells
from nbayes.scoring.dictionary import Dictionary
from nbayes.scoring.encoding import EncodedRows
from nbayes.scoring.explanations import explain_predictions
from nbayes.scoring.postprocessing import PostProcessor
from nbayes.scoring.scorer import ScoredRows

log = get_logger(__name__)

MAX_RESULTS = 1 << 18  # rows times ranks, in one batch
MAX_BATCH_ROWS_WITH_LEVELS = 2048  # as each row may list many branches
MIN_ROWS_FOR_BLANK_WARNING = 20  # In fewer rows, a column may be blank by chance.

NOTE_BELOW_MINIMUM = "below the minimum probability"
NOTE_NO_EVIDENCE = "no evidence"
NOTE_BRANCH = "only this level is sure enough"
NOTES = ("", NOTE_BELOW_MINIMUM, NOTE_NO_EVIDENCE, NOTE_BRANCH)

# An empty cell is an empty string in an "input" column, which is copied from the input, and otherwise null.
OutputColumnType = Literal["input", "text", "number", "reasons"]


class RankColumns(NamedTuple):
    """The columns from `prediction_2` on, possibly thousands, as arrays of shape (n_rows, n_ranks)."""

    labels: StringArray
    probabilities: np.ndarray


SingleColumn = StringArray | np.ndarray | list[Any]  # text; numbers, with NaN for null; contributions
Column = SingleColumn | RankColumns


class OutputColumns(msgspec.Struct, frozen=True):
    """Which columns the predictions have."""

    top: int
    keep: tuple[str, ...]
    min_probability: float
    explain: bool
    version: int | None = None  # of the model, if each row is to name it
    levels: str | None = None

    @classmethod
    def from_settings(
        cls, settings: Settings, policy: DecisionPolicy, class_count: int, version: int | None = None
    ) -> "OutputColumns":
        return cls(
            top=min(settings.top, class_count),
            keep=settings.keep,
            min_probability=max(settings.min_probability, policy.min_probability),
            explain=settings.explain,
            version=version,
            levels=settings.levels or policy.levels,
        )

    @property
    def result_types(self) -> dict[str, OutputColumnType]:
        """The columns from `prediction` on."""
        types: dict[str, OutputColumnType] = {"prediction": "text", "probability": "number"}
        if self.min_probability:
            types["best_guess"] = "text"
        for rank in range(2, self.top + 1):
            types |= {f"prediction_{rank}": "text", f"probability_{rank}": "number"}
        if self.explain:
            types |= {"runner_up": "text", "margin": "number", "reasons": "reasons"}
        if self.version is not None:
            types["model_version"] = "text"
        return types | {"note": "text"}

    @property
    def types(self) -> dict[str, OutputColumnType]:
        """All columns."""
        return make_column_types(self.keep, self.result_types)


class PredictionFormatter:
    """Scores a batch, and formats its predictions. The jobs do that in two steps, with files between."""

    def __init__(
        self, dictionary: Dictionary, columns: OutputColumns, file_names: Sequence[str] = ()
    ) -> None:
        """`file_names` are those of the input files, for the rows that have no id."""
        self.columns = columns
        self.names = list(columns.result_types)
        self.post_processor = dictionary.post_processor
        if columns.levels != self.post_processor.policy.levels:
            policy = msgspec.structs.replace(self.post_processor.policy, levels=columns.levels)
            self.post_processor = PostProcessor(self.post_processor.labels, policy)
        self._dictionary = dictionary
        self._file_names = StringArray.from_list(file_names)
        self._notes = StringArray.from_list(NOTES)

    def limit_batch_sizes(self, batches: Iterable[Batch]) -> Iterator[Batch]:
        """Slice `batches` so that their results take bounded memory, however many classes each row lists."""
        max_rows = max(1, MAX_RESULTS // self.columns.top)
        if self.columns.levels:
            max_rows = min(max_rows, MAX_BATCH_ROWS_WITH_LEVELS)
        return (sliced for batch in batches for sliced in batch.iter_slices(max_rows))

    def score(self, rows: Rows | EncodedRows) -> ScoredRows:
        """Return the scores that the output columns need."""
        return self._dictionary.score(rows, self.columns.top, self.columns.explain, self.post_processor)

    def format_table(self, batch: Batch, scored: ScoredRows, line_offset: int = 0) -> list[Column]:
        """Return every column of the output. `line_offset` is the line count before the batch's split."""
        return [
            format_row_ids(batch, self._file_names, line_offset),
            *(batch.kept_columns[name] for name in self.columns.keep),
            *self.format_results(batch, scored),
        ]

    def format_results(self, batch: Batch, scored: ScoredRows) -> list[Column]:
        """Return the columns from `prediction` on."""
        results, note_indices = self._format_predictions(scored)
        if batch.rejected:
            results = [_clear_rows(column, list(batch.rejected)) for column in results]
        if self.columns.version is not None:
            results.append(StringArray.from_list([str(self.columns.version)])[np.zeros_like(note_indices)])
        return [*results, _add_input_notes(self._notes[note_indices], batch)]

    def _format_predictions(self, scored: ScoredRows) -> tuple[list[Column], np.ndarray]:
        """Return the columns that depend on the scores, and each row's index into NOTES."""
        labels = self.post_processor.names
        classes = scored.ranking.classes
        predictions = self.post_processor.predict(scored.ranking, scored.branches, scored.known_counts)
        results: list[Column] = [labels[classes[:, 0]], predictions.probabilities[:, 0]]
        note_indices = np.zeros(len(classes), np.int64)
        if self.columns.min_probability:
            levels = predictions.find_confident_levels(self.columns.min_probability)
            rows = np.arange(len(classes))
            results = [
                clear_cells(labels[predictions.level_predictions[rows, levels]], levels < 0),
                predictions.level_probabilities[rows, levels],
                results[0],  # best_guess
            ]
            note_indices[levels < predictions.level_predictions.shape[1] - 1] = NOTES.index(NOTE_BRANCH)
            note_indices[levels < 0] = NOTES.index(NOTE_BELOW_MINIMUM)
        note_indices[scored.known_counts == 0] = NOTES.index(NOTE_NO_EVIDENCE)
        if self.columns.top > 1:
            ranks = slice(1, self.columns.top)
            results.append(RankColumns(labels[classes[:, ranks]], predictions.probabilities[:, ranks]))
        if scored.explanation_terms and scored.contributions is not None:
            results.append(labels[classes[:, 1]])
            results += explain_predictions(
                self._dictionary.parameters, scored.ranking, scored.explanation_terms, scored.contributions
            )
        return results, note_indices


def make_column_types(
    kept_columns: Iterable[str], result_types: dict[str, OutputColumnType]
) -> dict[str, OutputColumnType]:
    """Return the types of `id`, the kept columns and the results. A kept name that is taken gets a prefix."""
    types: dict[str, OutputColumnType] = {"id": "input"}
    for name in kept_columns:
        while name in types or name in result_types:
            name = f"input_{name}"
        types[name] = "input"
    return types | result_types


def format_row_ids(batch: Batch, file_names: StringArray, line_offset: int) -> StringArray:
    """Return each row's id or, if it has none, its file name and line number."""
    if batch.ids is not None and batch.ids.lengths.all():
        return batch.ids
    locations = file_names[batch.file_indices]
    if batch.line_numbers.any():
        line_numbers = encode_json_values((batch.line_numbers + line_offset).tolist())
        joined = StringArray.join([locations, line_numbers], ":")
        ends = np.where(batch.line_numbers, joined.ends, joined.starts + locations.lengths)
        locations = StringArray(joined.data, joined.starts, ends)
    if batch.ids is None:
        return locations
    is_missing = batch.ids.lengths == 0
    return replace_cells(batch.ids, is_missing, locations[is_missing])


def warn_blank_columns(schema: Schema, ignore: Sequence[str], is_filled: np.ndarray, row_count: int) -> None:
    """Warn of feature columns that are blank in every row, which suggests a broken export."""
    if row_count < MIN_ROWS_FOR_BLANK_WARNING:
        return
    ignored = set(map(normalize_column_name, (*ignore, *schema.optional)))
    blank = [
        name for name in compress(schema.features, ~is_filled) if normalize_column_name(name) not in ignored
    ]
    if blank:
        log.warning(
            f"Blank in all {row_count:,} rows, which were scored without them: {format_name_list(blank)}."
        )


def encode_json_values(values: list[Any]) -> StringArray:
    """Return each value's JSON, in which NaN is null."""
    data = np.frombuffer(msgspec.json.Encoder().encode_lines(values), np.uint8)
    ends = np.flatnonzero(data == ord("\n"))
    return StringArray(data, np.append(0, ends + 1)[:-1], ends)


def column_to_lists(column: Column) -> list[list[Any]]:
    """Return a list of Python values for each output column in `column`, with None for an empty cell."""
    if not isinstance(column, RankColumns):
        return [_convert_to_list(column)]
    labels = _convert_to_list(column.labels.flatten())
    probabilities = _convert_to_list(column.probabilities.ravel())
    rank_count = column.labels.width
    return [cells[rank::rank_count] for rank in range(rank_count) for cells in (labels, probabilities)]


def filter_column(column: Column, mask: np.ndarray) -> Column:
    """Return the rows of `column` where `mask` is true."""
    if isinstance(column, RankColumns):
        return RankColumns(column.labels[mask], column.probabilities[mask])
    return list(compress(column, mask)) if isinstance(column, list) else column[mask]


def _add_input_notes(notes: StringArray, batch: Batch) -> StringArray:
    """Return `notes` with `batch.notes` appended, or with only the reason for a row that was rejected."""
    if batch.notes is not None:
        has_both = np.minimum(notes.lengths, batch.notes.lengths).clip(max=1)
        separators = StringArray.from_list(["", "; "])[has_both]
        notes = StringArray.concatenate_elementwise([notes, separators, batch.notes], len(notes))
    if not batch.rejected:
        return notes
    reasons = StringArray.from_list(f"rejected: {reason}" for reason in batch.rejected.values())
    return replace_cells(notes, list(batch.rejected), reasons)


def _convert_to_list(column: SingleColumn) -> list[Any]:
    if isinstance(column, StringArray):
        return [text or None for text in column.to_list()]
    if isinstance(column, np.ndarray):
        return [None if math.isnan(number) else number for number in column.tolist()]
    return msgspec.to_builtins(column)


def _clear_rows(column: Any, rows: list[int]) -> Any:
    if isinstance(column, RankColumns):
        return RankColumns(*(_clear_rows(array, rows) for array in column))
    if isinstance(column, StringArray):
        return clear_cells(column, rows)
    column = column.copy()
    for row in rows:
        column[row] = None  # An array stores this as NaN.
    return column
