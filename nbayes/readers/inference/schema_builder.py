"""Building a schema. A column's type comes from a setting, or else the previous schema, or else inference."""

from collections.abc import Collection

from nbayes.config.settings import Settings
from nbayes.errors import DataError, SettingError, attach_file_name
from nbayes.messages import format_name_list, format_setting, get_logger
from nbayes.readers.formats.registry import DOCUMENT_FORMATS, PLAIN_FORMATS
from nbayes.readers.inference.column_types import FEATURE_COLUMN_TYPES, InferredColumns, infer_column_types
from nbayes.readers.inference.preview import Previews
from nbayes.readers.raw_batch import RawBatch
from nbayes.readers.splits import get_read_options
from nbayes.schema.column_names import list_duplicate_columns, make_column_resolver
from nbayes.schema.definition import Schema
from nbayes.schema.label_checks import format_label_hint, validate_label_first
from nbayes.schema.values import cast_to_text

log = get_logger(__name__)

CHECKED_LINE_COUNT = 100  # of a text file, to detect that it is really a table


class SchemaBuilder:
    """Assigns types to the columns in `names`, given at least one preview with at least one row each."""

    def __init__(
        self, previews: Previews, names: list[str], settings: Settings, previous_schema: Schema | None
    ) -> None:
        self._previews = previews
        self._names = names
        self._settings = settings
        self._previous = previous_schema
        self._resolve = make_column_resolver(names)
        self._first_file, self._first_batch = previews[0]

    def build(self) -> Schema:
        label = self._resolve_label()
        explicit_types = self._resolve_explicit_types(label)
        id_column = self._resolve_id(explicit_types)
        key_columns = [id_column, self._resolve_setting("latest_by"), self._resolve_setting("time")]
        features = self._resolve_features(label, explicit_types)
        fixed_types = self._get_inherited_types(features, key_columns) | explicit_types
        if features or self._previous:
            untyped_names = [name for name in features if name not in fixed_types]
        else:
            untyped_names = self._select_default_features(excluded={*key_columns, *fixed_types})
        schema = self._make_schema(label, id_column, self._infer_types(untyped_names, fixed_types, label))
        self._log_schema(schema)
        return schema

    def _require_column(self, name: str, setting: str) -> str:
        """Return the column that `name`, a value of `setting`, resolves to."""
        column_name = self._resolve(name)
        if column_name is None:
            hint = format_label_hint() if setting == "label" else f"Check {format_setting(setting)}."
            with attach_file_name(self._first_file.name):
                self._first_batch.validate_any_row_readable()
                raise self._first_batch.make_missing_column_error(name, hint)
        return column_name

    def _resolve_setting(self, setting: str) -> str | None:
        """Return the column that `setting` names, if it is set."""
        name = getattr(self._settings, setting)
        return name and self._require_column(name, setting)

    def _resolve_label(self) -> str:
        label = self._require_column(self._settings.label or "label", "label")
        if f"{label} (2)" in self._names:
            raise DataError(
                f"{self._first_file.name}: several columns are named {label!r}, "
                "and a row can have only one label."
            )
        nested_names = [name for name in self._names if name.startswith(f"{label}.")]
        if nested_names and label in self._first_batch.non_feature_columns:
            raise DataError(
                f"{self._first_file.name}: {label!r} is an object. Give one of its fields as "
                f"{format_setting('label')}: {format_name_list(nested_names)}."
            )
        return label

    def _resolve_explicit_types(self, label: str) -> dict[str, str]:
        """Return, by column, the setting that names it: a feature type, "label", "ignore" or "weight"."""
        types = {label: "label"}
        for setting in (*FEATURE_COLUMN_TYPES, "ignore", "weight"):
            names = [self._settings.weight] if setting == "weight" else getattr(self._settings, setting)
            for name in filter(None, names):
                first_setting = types.setdefault(self._require_column(name, setting), setting)
                if first_setting != setting:
                    raise SettingError(
                        f"{name!r} can't be both {format_setting(first_setting)} "
                        f"and {format_setting(setting)}."
                    )
        return types

    def _resolve_id(self, explicit_types: dict[str, str]) -> str | None:
        if self._settings.id:
            return self._resolve_setting("id")
        id_column = (self._previous and self._previous.id) or self._resolve("id")
        return None if id_column in explicit_types else id_column

    def _resolve_features(self, label: str, explicit_types: dict[str, str]) -> list[str]:
        """Return the columns that the `features` setting lists, if any."""
        features = [self._require_column(name, "features") for name in self._settings.features]
        if features and any(
            (setting in FEATURE_COLUMN_TYPES) != (name in features)
            for name, setting in explicit_types.items()
        ):
            raise SettingError(
                f"{format_setting('features')} must list every column that is given a type, "
                f"and neither the label {label!r} nor an ignored column."
            )
        return features

    def _get_inherited_types(self, features: list[str], key_columns: list[str | None]) -> dict[str, str]:
        """Return the types of the previous schema's features that are still features."""
        return {
            str(self._resolve(name)): column_type
            for column_type in FEATURE_COLUMN_TYPES
            for name in getattr(self._previous, column_type, ())
            if name in features or (not features and name in self._names and name not in key_columns)
        }

    def _select_default_features(self, excluded: Collection[str | None]) -> list[str]:
        """Return the columns that most files have. A JSON object may omit any key."""
        raw_batches = [raw_batch for _, raw_batch in self._previews]
        excluded = {*excluded, *list_duplicate_columns(self._names)}.union(
            *(raw_batch.non_feature_columns for raw_batch in raw_batches)
        )
        resolvers = [
            make_column_resolver(raw_batch.names) for raw_batch in raw_batches if raw_batch.format != "jsonl"
        ]
        is_common = {
            name: 2 * sum(not resolve(name) for resolve in resolvers) < len(raw_batches)
            for name in self._names
            if name not in excluded
        }
        if rare_names := [name for name in is_common if not is_common[name]]:
            log.warning(
                f"Left out, since only some files have them: {format_name_list(rare_names)}. "
                f"To use one, list it in {format_setting('features')}."
            )
        return [name for name in is_common if is_common[name]]

    def _infer_types(
        self, untyped_names: list[str], fixed_types: dict[str, str], label: str
    ) -> InferredColumns:
        previous = self._previous
        if (
            previous
            and not untyped_names
            and set(previous.numeric) >= {name for name in fixed_types if fixed_types[name] == "numeric"}
            and len(previous.decimal_separators) == len(previous.numeric)
        ):
            return InferredColumns(fixed_types)
        is_plain = all(raw_batch.format in PLAIN_FORMATS for _, raw_batch in self._previews)
        if is_plain and self._settings.method != "categorical":
            _validate_text_lines(self._first_batch, self._first_file.name)
            types = dict.fromkeys(untyped_names, "text") | fixed_types
            return InferredColumns(types, optional=["subject", "sender"])
        return infer_column_types(self._previews, untyped_names, fixed_types, label, self._settings)

    def _make_schema(self, label: str, id_column: str | None, inferred: InferredColumns) -> Schema:
        text, categorical, numeric = (
            tuple(name for name in self._names if inferred.types.get(name) == column_type)
            for column_type in FEATURE_COLUMN_TYPES
        )
        if not (text or categorical or numeric):
            raise DataError(
                f"{self._first_file.name}: no column is left to learn from, "
                f"among {format_name_list(self._names)}."
            )
        previous = self._previous or Schema()
        separators = inferred.decimal_separators | {
            name: separator
            for name, separator in zip(previous.numeric, previous.decimal_separators, strict=False)
            if separator
        }
        format = self._first_batch.format
        return Schema(
            label=label,
            id=id_column,
            text=text,
            categorical=categorical,
            numeric=numeric,
            format=format if format in ("positional", *DOCUMENT_FORMATS) else None,
            encoding=get_read_options("", self._settings, None).encoding,
            header=self._settings.columns,
            optional=tuple(
                name
                for name in text + categorical + numeric
                if name in (previous.optional if name in previous.features else inferred.optional)
            ),
            date_columns=tuple(
                name for name in categorical if name in (*inferred.date_columns, *previous.date_columns)
            ),
            credit_columns=tuple(
                name for name in numeric if name in (*inferred.credit_columns, *previous.credit_columns)
            ),
            decimal_separators=tuple(self._settings.decimal or separators.get(name) for name in numeric),
            weight=self._resolve_setting("weight"),
            has_nulls=True,
        )

    def _log_schema(self, schema: Schema) -> None:
        if schema.credit_columns:
            log.info(
                f"In {format_name_list(schema.credit_columns)}, only credits are marked, "
                "so CR makes an amount negative."
            )
        separators = zip(schema.numeric, schema.decimal_separators, strict=True)
        if comma_columns := [name for name, separator in separators if separator == "comma"]:
            log.info(
                f"In {format_name_list(comma_columns)}, a comma is the decimal separator, "
                "and a point separates thousands."
            )
        if self._first_batch.format not in PLAIN_FORMATS:
            groups = {"label": [schema.label], "id": [schema.id] if schema.id else []} | {
                column_type: getattr(schema, column_type) for column_type in FEATURE_COLUMN_TYPES
            }
            descriptions = (f"{key} {format_name_list(names, 30)}" for key, names in groups.items() if names)
            log.info(f"Columns: {'; '.join(descriptions)}.")


def _validate_text_lines(raw_batch: RawBatch, file_name: str) -> None:
    """Fail or warn if a file that was read as `label<TAB>text` lines seems to have other columns."""
    texts = cast_to_text(raw_batch.columns["text"])[:CHECKED_LINE_COUNT].to_list()
    if raw_batch.format != "text" or len(texts) < 2:
        return
    labels = cast_to_text(raw_batch.columns["label"])[:CHECKED_LINE_COUNT].to_list()
    validate_label_first(labels, texts, file_name)
    if all("\x01" in text for text in texts):
        raise DataError(
            f"{file_name}: it has several columns and no header. Name them with {format_setting('columns')}."
        )
    if all("\t" in text.strip() for text in texts):
        log.warning(
            f"{file_name} has more than two columns, and all after the first are read as one text. "
            f"If its first line is a header, name the column of classes with {format_setting('label')}. "
            f"If it has no header, name its columns with {format_setting('columns')}."
        )
