"""Printing results to a terminal."""

import difflib
from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

import click
import msgspec

from nbayes.config.label_values import normalize_label
from nbayes.messages import escape_control_characters

if TYPE_CHECKING:
    from nbayes.serving.explanation import Explanation

MAX_CONFUSIONS = 10


def print_json(result: Any) -> None:
    """Print `result` as indented JSON."""
    click.echo(msgspec.json.format(msgspec.json.encode(result), indent=2))


def print_evaluation(result: dict[str, Any], classes: Sequence[str]) -> None:
    """Print the result of `nbayes.evaluate`, with precision-recall curves for `classes`."""
    accuracy_name = "Accuracy" if result["is_test"] else "Fit to its own rows (not a test)"
    fields = [
        (accuracy_name, f"{result['accuracy']:.2%}"),
        ("Macro F1", f"{result['macro_f1']:.4f}"),
        ("Calibration error", f"{result['calibration_error']:.4f}"),
        ("Rows", f"{result['rows']:,}"),
    ]
    if result["trained_on"]:
        suffix = ", left out" if result["is_test"] else ""
        fields.append(("Rows it was trained on", f"{result['trained_on']:,}{suffix}"))
    print_fields(*fields)
    _print_records(
        result["classes"], label="Class", support="Rows", precision="Precision", recall="Recall", f1="F1"
    )
    _print_confusions(result["confusions"])
    _print_coverage(result["coverage"], "--min-probability")
    _print_threshold_metrics(result, classes)


def _print_threshold_metrics(metrics: dict[str, Any] | None, classes: Sequence[str]) -> None:
    """Print the curves of `classes`, by default of a binary model's minority class, and of each level."""
    by_label = _get_class_metrics(metrics)
    labels = [_resolve_label(label, by_label) for label in classes]
    if not metrics:
        return
    if answered := metrics["answered"]:
        click.echo()
        print_fields(
            ("Answered", f"{answered['coverage']:.2%}"),
            ("Right, of those", f"{answered['accuracy'] or 0:.2%}"),
        )
    curve_labels = labels
    if metrics["roc_auc"] is not None:
        minority_label = min(reversed(by_label), key=lambda label: by_label[label]["support"])
        click.echo()
        print_fields(
            ("ROC AUC", f"{metrics['roc_auc']:.4f}"),
            ("Average precision", f"{metrics['average_precision']:.4f}, for {minority_label}"),
        )
        curve_labels = labels or [minority_label]
    for label in curve_labels:
        _print_records(
            by_label[label].get("curve", ()),
            min_probability=f"Probability of {label}, at least",
            precision="Precision",
            recall="Recall",
        )
    for label in labels:
        _print_confusions([confusion for confusion in metrics["confusions"] if label in confusion.values()])
    for level in metrics["levels"]:
        baseline = {"min_probability": 0.0, "coverage": 1.0, "accuracy": level["accuracy"]}
        points = [point for point in level["coverage"] if point["min_probability"] >= 0.5]
        _print_coverage([baseline, *points], f"Level {level['level']}, at least")


def _get_class_metrics(metrics: dict[str, Any] | None) -> dict[str, Any]:
    """Return the metrics of each class that has evaluated rows, by label."""
    return {entry["label"]: entry for entry in metrics["classes"] if entry["support"]} if metrics else {}


def _resolve_label(label: str, by_label: dict[str, Any]) -> str:
    label = label if label in by_label else normalize_label(label)
    if label not in by_label:
        hint = "".join(f" Did you mean {match!r}?" for match in difflib.get_close_matches(label, by_label, 1))
        raise click.ClickException(f"No measured row has the class {label!r}.{hint}")
    return label


def _print_confusions(confusions: Sequence[dict[str, Any]]) -> None:
    _print_records(confusions[:MAX_CONFUSIONS], actual="Actual", predicted="Mistaken for", count="Rows")


def _print_coverage(points: Sequence[dict[str, Any]], threshold_heading: str) -> None:
    _print_records(points, min_probability=threshold_heading, coverage="Coverage", accuracy="Accuracy")


def print_inspection(result: dict[str, Any], classes: Sequence[str]) -> None:
    """Print the result of `nbayes.inspect`, with precision-recall curves for `classes`."""
    print_fields(*_iter_inspection_fields(result))
    live_metrics = _get_class_metrics(result["live"] and result["live"]["metrics"])
    top_terms = result["telling_terms"]
    rows = [
        (label, row_count, live_metrics.get(label, {}).get("recall"), ", ".join(top_terms.get(label, ())))
        for label, row_count in result["documents"].items()
    ]
    print_table(("Class", "Rows", "Live recall", "Most telling terms"), rows)
    _print_threshold_metrics(result["held_out"], classes)


def _iter_inspection_fields(result: dict[str, Any]) -> Iterator[tuple[str, str]]:
    yield "Version", f"{result['version']}, of {result['created'][:19].replace('T', ' ')} UTC"
    if live := result["live"]:
        source = f"version {live['version']} on {live['metrics']['rows']:,} rows new to it"
        yield "Live accuracy", f"{live['metrics']['accuracy']:.1%}, by {source}"
    else:
        yield "Live accuracy", "unknown: no earlier version has been tested on new rows of this one"
    yield from (("Change", change) for change in result["changes"])
    yield "Method", result["method"]
    settings = {name: value for name, value in result["settings"].items() if name != "method"}
    yield from ((f"  {name}", str(value)) for name, value in (settings | result["choices"]).items())
    for column_type in ("text", "categorical", "numeric"):
        if names := result["columns"][column_type]:
            yield f"{column_type.title()} columns", ", ".join(names)
    row_counts = (
        f"{count:,} {name}" for name, count in result["rows"].items() if count or name == "rejected"
    )
    yield "Rows", ", ".join(row_counts)
    yield from ((name.title(), f"{result[name]:,}") for name in ("classes", "terms", "pairs", "shards"))
    yield "Bytes a pair", f"{result['bytes_per_pair']:.2f}"
    if (accuracy := result["expected_accuracy"]) is None:
        yield "Accuracy", "unknown: too few rows to hold any out"
    else:
        yield "Accuracy", f"{accuracy:.1%} on new rows, from {result['held_out_rows']:,} held out"
    yield from (("Target", summary) for summary in result["decisions"].get("promises", ()))


def print_explanations(texts: Sequence[str], explained_rows: Sequence["Explanation"]) -> None:
    """Print each text's prediction and feature contributions."""
    for text, (result, ranking, messages) in zip(texts, explained_rows, strict=True):
        row = ("Row", text if len(text) <= 100 else f"{text[:99]}…")
        notes = [("Note", message) for message in messages]
        if not ranking:
            print_fields(row, *notes)
            continue
        prediction = result["prediction"]
        best_class, probability = ranking[0]
        print_fields(
            row,
            (
                "Prediction",
                "withheld" if prediction is None else f"{prediction} ({result['probability']:.1%})",
            ),
            *([] if prediction == best_class else [("Best guess", f"{best_class} ({probability:.1%})")]),
            ("Runner-up", result["runner_up"]),
            *notes,
        )
        margin = {"term": "margin", "weight": result["margin"]}
        _print_records([*result["reasons"], margin], term="Reason", weight="Log odds")
        click.echo()


def print_versions(summaries: Sequence[dict[str, Any]]) -> None:
    """Print the result of `nbayes.list_versions`."""
    rows = [
        (
            summary["version"],
            (summary["created"] or "-")[:16].replace("T", " "),
            *(summary[key] for key in ("files", "rows", "rejected", "classes")),
            *(
                "-" if summary[key] is None else f"{summary[key]:.1%}"
                for key in ("live_accuracy", "accuracy")
            ),
            ": ".join(filter(None, (summary["status"], "; ".join(summary["reasons"])))),
        )
        for summary in summaries
    ]
    print_table(
        (
            "Version",
            "Created (UTC)",
            "Files",
            "Rows",
            "Rejected",
            "Classes",
            "Live accuracy",
            "Held-out",
            "Status",
        ),
        rows,
    )


def print_fields(*fields: tuple[str, str]) -> None:
    """Print (name, value) `fields` one to a line, with the values aligned."""
    width = max(len(name) for name, _ in fields)
    for name, value in fields:
        click.echo(escape_control_characters(f"{name:<{width}}  {value}"))


def print_table(headings: Sequence[str], rows: Sequence[Sequence[Any]]) -> None:
    """Print `rows`, if there are any, as a table with right-aligned numeric columns."""
    from tabulate import tabulate

    if rows:
        alignments = [
            "left" if any(isinstance(value, str) for value in column) else "right"
            for column in zip(*rows, strict=True)
        ]
        cells = [list(map(_format_cell, row)) for row in rows]
        headings = list(map(escape_control_characters, headings))
        click.echo("\n" + tabulate(cells, headings, colalign=alignments, disable_numparse=True))


def _print_records(records: Iterable[dict[str, Any]], **headings: str) -> None:
    """Print a table with a column for each record key in `headings`."""
    print_table(list(headings.values()), [[record[key] for key in headings] for record in records])


def _format_cell(value: Any) -> str:
    if value is None:
        return "-"
    if isinstance(value, str):
        return escape_control_characters(value)
    return f"{value:,}" if isinstance(value, int) else f"{value:.3f}"
