"""Every setting, declared once. The CLI's options, the DAG's Params and the TOML keys all come from here."""

from collections.abc import Iterator, Mapping
from typing import Annotated, Any, Literal, NamedTuple, SupportsFloat, get_args, get_origin

import msgspec

from nbayes.config.label_values import normalize_label
from nbayes.config.resources import get_cpu_count, get_machine_memory
from nbayes.config.setting_values import (
    parse_label_renames,
    parse_prior_weights,
    parse_recall_targets,
    parse_size,
)
from nbayes.config.validation import convert_values, validate_known_keys
from nbayes.errors import SettingError
from nbayes.messages import format_setting

MAX_SHARDS = 1024  # Airflow's default limit on mapped tasks
HADOOP_MEMORY_BYTES = 512 << 20  # The driver's memory says nothing about a cluster's containers.
MEMORY_BYTES_PER_THREAD = 64 << 20  # Threads have separate buffers, so a small budget limits their number.

SettingGroup = Literal["reading", "columns", "training", "retraining", "predicting", "running"]
SETTING_GROUPS: dict[SettingGroup, str] = {  # their titles, in Airflow's form and in the docs
    "reading": "Reading the files",
    "columns": "Column types",
    "training": "Training",
    "retraining": "Retraining",
    "predicting": "Predicting",
    "running": "Running",
}
MethodName = Literal["auto", "multinomial", "complement", "bernoulli", "categorical", "gaussian"]
InputFormatName = Literal[
    "text", "csv", "jsonl", "parquet", "orc", "xlsx", "folders", "fasttext", "positional", "lines", "mail"
]
DecimalSeparator = Literal["point", "comma"]
OutputFormat = Literal["jsonl", "csv", "tsv", "parquet"]
Fraction = Annotated[float, msgspec.Meta(ge=0, le=1)]
PositiveInt = Annotated[int, msgspec.Meta(ge=1)]


class SettingInfo(NamedTuple):
    """A setting's group and its help text."""

    group: SettingGroup
    description: str


class Settings(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True, omit_defaults=True):
    """Every setting, with its type, its group and its help text."""

    format: Annotated[
        InputFormatName | None,
        SettingInfo("reading", "The input format, if the file names don't determine it."),
    ] = None
    encoding: Annotated[
        str | None,
        SettingInfo(
            "reading",
            "The files' encoding, such as gbk. Default: their BOM's, the model's, or UTF-8.",
        ),
    ] = None
    columns: Annotated[
        tuple[str, ...], SettingInfo("reading", "The columns' names, in order, for files with no header.")
    ] = ()
    label: Annotated[
        str | None, SettingInfo("reading", "The column that holds the class. Default: label.")
    ] = None
    id: Annotated[
        str | None,
        SettingInfo("reading", "The column that identifies a row. Default: id, if there is one."),
    ] = None
    levels: Annotated[
        Annotated[str, msgspec.Meta(min_length=1)] | None,
        SettingInfo(
            "reading", "For labels that are paths, the separator between levels, as / in sport/tennis."
        ),
    ] = None
    ignore: Annotated[tuple[str, ...], SettingInfo("reading", "Columns to exclude.")] = ()
    max_rejected: Annotated[
        Fraction,
        SettingInfo("reading", "Fail if more than this fraction of rows is rejected."),
    ] = 0.01

    features: Annotated[
        tuple[str, ...],
        SettingInfo("columns", "The only columns to learn from. Default: those of the first training."),
    ] = ()
    text: Annotated[tuple[str, ...], SettingInfo("columns", "Columns to read as free text.")] = ()
    categorical: Annotated[tuple[str, ...], SettingInfo("columns", "Columns to read as categories.")] = ()
    numeric: Annotated[tuple[str, ...], SettingInfo("columns", "Columns to read as numbers.")] = ()
    weight: Annotated[
        str | None, SettingInfo("columns", "The column of row weights: how many rows each row counts as.")
    ] = None
    decimal: Annotated[
        DecimalSeparator | None,
        SettingInfo(
            "columns", "The decimal separator in numbers like 1,234. Default: inferred for each column."
        ),
    ] = None

    method: Annotated[
        MethodName, SettingInfo("training", "auto tunes itself, and the others are textbook Naive Bayes.")
    ] = "auto"
    alpha: Annotated[
        Annotated[float, msgspec.Meta(ge=0, le=1e12)] | None,
        SettingInfo(
            "training",
            "Additive smoothing: the value added to each count. Default: 1, or tuned by auto.",
        ),
    ] = None
    prior: Annotated[
        str | dict[str, float],
        SettingInfo("training", "The class prior: empirical, uniform, or weights as in ham=0.9,spam=0.1."),
    ] = "empirical"
    target_precision: Annotated[
        float | None,
        SettingInfo("training", "Predict only where the expected precision reaches this fraction."),
    ] = None
    target_recall: Annotated[
        tuple[str, ...] | dict[str, float],
        SettingInfo("training", "The minimum recall of a class, each as CLASS=0.8."),
    ] = ()
    shards: Annotated[
        Annotated[int, msgspec.Meta(ge=1, le=MAX_SHARDS)] | None,
        SettingInfo("training", "How many shards to split the model into. Default: as few as fit in memory."),
    ] = None

    window_days: Annotated[
        PositiveInt | None, SettingInfo("retraining", "Use only the rows from this many most recent days.")
    ] = None
    latest_by: Annotated[
        str | None, SettingInfo("retraining", "A column of keys. Only the newest row of each key counts.")
    ] = None
    time: Annotated[
        str | None,
        SettingInfo("retraining", "The column with each row's time. Default: a date in its file's path."),
    ] = None
    rename: Annotated[
        tuple[str, ...] | dict[str, str],
        SettingInfo("retraining", "Rename or merge classes, each as OLD=NEW."),
    ] = ()
    gate: Annotated[
        bool, SettingInfo("retraining", "Refuse a new model that is worse or whose data looks corrupt.")
    ] = True
    min_accuracy: Annotated[
        Fraction | None,
        SettingInfo("retraining", "Refuse a new model whose accuracy on held-out rows is lower."),
    ] = None
    keep_versions: Annotated[
        Annotated[int, msgspec.Meta(ge=2)],
        SettingInfo("retraining", "How many versions of the model to keep."),
    ] = 5

    version: Annotated[
        PositiveInt | None,
        SettingInfo("predicting", "The version of the model to use. Default: the current one."),
    ] = None
    top: Annotated[
        PositiveInt,
        SettingInfo("predicting", "How many of the most probable classes to output for each row."),
    ] = 1
    keep: Annotated[
        tuple[str, ...],
        SettingInfo("predicting", "Input columns to copy into the output; record means the whole row."),
    ] = ()
    min_probability: Annotated[
        Fraction, SettingInfo("predicting", "Output no prediction below this probability.")
    ] = 0.0
    explain: Annotated[
        bool, SettingInfo("predicting", "Add the terms that contributed most to each prediction.")
    ] = False

    memory: Annotated[
        str | None,
        SettingInfo(
            "running",
            "A process's memory budget. Default: 1/4 of the machine's; on Hadoop, 512MB.",
        ),
    ] = None
    threads: Annotated[
        PositiveInt | None,
        SettingInfo(
            "running", "A process's threads. Default: one for each core, if the memory budget allows."
        ),
    ] = None
    private: Annotated[
        bool, SettingInfo("running", "Restrict the read permissions of models and predictions to the data's.")
    ] = True
    runner: Annotated[Literal["local", "hadoop"], SettingInfo("running", "Where the jobs run.")] = "local"
    queue: Annotated[str | None, SettingInfo("running", "The YARN queue.")] = None
    jobconf: Annotated[
        tuple[str, ...], SettingInfo("running", "Further Hadoop job settings, each as KEY=VALUE.")
    ] = ()
    node_python: Annotated[
        str | None,
        SettingInfo("running", "The Python that has nbayes on the cluster's nodes. Default: python3."),
    ] = None
    archive: Annotated[
        str | None, SettingInfo("running", "An archive from `nbayes pack`, for nodes without nbayes.")
    ] = None

    def __post_init__(self) -> None:
        if self.memory is not None:
            parse_size(self.memory)
        if self.prior not in ("empirical", "uniform"):
            parse_prior_weights(self.prior)
        if self.method == "complement" and self.prior != "empirical":
            raise SettingError(
                f"the complement method has no prior. Omit {format_setting('prior')}, or use another method.",
                setting="prior",
                value=self.prior,
            )
        parse_label_renames(self.rename)
        parse_recall_targets(self.target_recall)
        if self.target_precision is not None and not 0 < self.target_precision < 1:
            raise SettingError(
                f"expected a fraction such as 0.95, not {self.target_precision:g}.",
                setting="target_precision",
                value=self.target_precision,
            )
        if invalid := [entry for entry in self.jobconf if "=" not in entry]:
            raise SettingError(
                f"expected KEY=VALUE, not {invalid[0]!r}.", setting="jobconf", value=self.jobconf
            )

    @property
    def model_settings(self) -> dict[str, Any]:
        """The settings that determine a model and differ from their defaults."""
        names = {"latest_by", "window_days", "time"}
        names.update(setting.name for setting in get_setting_declarations("reading", "columns", "training"))
        defaults = (
            Settings()
        )  # `omit_defaults` compares by identity, so it keeps a default decoded from JSON.
        changed_names = {name for name in names if getattr(self, name) != getattr(defaults, name)}
        values = {name: value for name, value in msgspec.to_builtins(self).items() if name in changed_names}
        return values | ({"rename": self.label_renames} if self.label_renames else {})

    @property
    def label_renames(self) -> dict[str, str]:
        """`rename` as a mapping from each renamed class to its final name."""
        return parse_label_renames(self.rename)

    @property
    def recall_targets(self) -> dict[str, float]:
        """`target_recall` as a mapping from class to recall."""
        return parse_recall_targets(self.target_recall)

    @property
    def has_targets(self) -> bool:
        return bool(self.target_precision or self.target_recall)

    @property
    def memory_bytes(self) -> int:
        if self.memory:
            return parse_size(self.memory)
        return HADOOP_MEMORY_BYTES if self.runner == "hadoop" else get_machine_memory() // 4

    @property
    def thread_count(self) -> int:
        return self.threads or min(get_cpu_count(), max(2, self.memory_bytes // MEMORY_BYTES_PER_THREAD))


class SettingDeclaration(NamedTuple):
    """One setting, from which a CLI option and a DAG Param are generated."""

    name: str
    type: Any
    default: Any
    description: str

    @property
    def choices(self) -> tuple[str, ...]:
        """The allowed values if the type is a Literal, or else an empty tuple."""
        hints = (self.type, *get_args(self.type))
        return next((get_args(hint) for hint in hints if get_origin(hint) is Literal), ())


def get_setting_declarations(*groups: SettingGroup) -> Iterator[SettingDeclaration]:
    """Yield the settings in `groups`, or all of them if no group is given."""
    defaults = Settings()
    for name, hint in Settings.__annotations__.items():
        base_type, *constraints, info = get_args(hint)
        if not groups or info.group in groups:
            value_type = Annotated[base_type, *constraints] if constraints else base_type
            yield SettingDeclaration(name, value_type, getattr(defaults, name), info.description)


def parse_settings(values: Mapping[str, Any]) -> Settings:
    """Return a user's `values`, validated. None selects the default, and a string can replace a list."""
    validate_known_keys(values, Settings.__struct_fields__)
    defaults = Settings()
    normalized = {
        name: [value] if isinstance(value, str) and getattr(defaults, name) == () else value
        for name, value in values.items()
        if value is not None
    }
    for name in ("prior", "target_recall", "rename"):  # In Python, classes may be numbers or booleans.
        if isinstance(mapping := normalized.get(name), dict):
            normalized[name] = {
                _format_label(label): _format_label(value) if name == "rename" else value
                for label, value in mapping.items()
            }
    if isinstance(values.get("columns"), str):
        normalized["columns"] = values["columns"].split(",")
    return convert_values(normalized, Settings)


def _format_label(label: object) -> object:
    """Return a number or boolean, NumPy's included, as a label. Other values are left to be validated."""
    return normalize_label(str(label)) if isinstance(label, SupportsFloat) else label
