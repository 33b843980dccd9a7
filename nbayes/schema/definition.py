"""The schema of a model's input, the columns that a job requests, and input limits."""

import msgspec

from nbayes.config.settings import DecimalSeparator, InputFormatName

MAX_CLASSES = 65_000  # a class is stored in 16 bits
MAX_COLUMNS = 10_000
MAX_RECORD_BYTES = 256 << 20
# Weights are in fixed point, so that sums are the same in any order.
WEIGHT_UNIT = 1 << 20
MAX_WEIGHT = 10**9
RECORD_COLUMN = "record"  # In the `keep` setting, this names the whole row.
LABEL_ISSUE_COLUMNS = "given_label", "margin", "reasons"  # A file of label overrides may have these too.


class Schema(
    msgspec.Struct,
    frozen=True,
    rename={"date_columns": "dates", "credit_columns": "credits", "decimal_separators": "marks"},
):
    """The columns' types, inferred at training and stored with the model."""

    label: str = "label"
    id: str | None = None
    text: tuple[str, ...] = ()
    categorical: tuple[str, ...] = ()
    numeric: tuple[str, ...] = ()
    format: InputFormatName | None = None  # set only if a file's extension can't identify it
    # Format 1 has none of these.
    encoding: str | None = None
    header: tuple[str, ...] = ()  # for files that have none
    optional: tuple[str, ...] = ()  # features that are often empty, so that a file may lack them
    date_columns: tuple[str, ...] = ()  # categorical columns in which only placeholder dates are distinct
    credit_columns: tuple[str, ...] = ()  # numeric columns of charges, in which CR makes an amount negative
    decimal_separators: tuple[DecimalSeparator | None, ...] = ()  # by numeric column
    weight: str | None = None  # the column of the rows' weights, which only training reads
    has_nulls: bool = False  # whether NULL and the like are missing values in text and categories too
    # Only for prediction: the model's classes. Manifests have it, empty, under its former name.
    classes: tuple[str, ...] = msgspec.field(default=(), name="spaced_classes")
    known_columns: tuple[str, ...] = ()  # only for prediction: those that training saw or that are ignored

    @property
    def features(self) -> tuple[str, ...]:
        return self.text + self.categorical + self.numeric

    @property
    def required_text_columns(self) -> tuple[str, ...]:
        """The text columns that aren't optional. If there is only one, plain text input maps to it."""
        return tuple(name for name in self.text if name not in self.optional) or self.text


class ColumnHistory(msgspec.Struct):
    """The columns that training has seen, so that each change to them is reported only once."""

    seen: list[str] = []
    absent: list[str] = []  # features that the newest files lack


class ColumnRequest(msgspec.Struct, frozen=True):
    """The columns that a job reads from each row."""

    schema: Schema
    labelled: bool  # at prediction the label is optional
    ignore: tuple[str, ...] = ()  # features to leave empty, whether or not the input has them
    keep: tuple[str, ...] = ()  # extra columns, verbatim; "record" is the whole row
    optional: tuple[str, ...] = ()  # columns to keep as well, which are empty where a file lacks them


PLAIN_TEXT_SCHEMA = Schema(text=("text",))
