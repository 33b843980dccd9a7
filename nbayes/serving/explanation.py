"""Explained predictions, for `nbayes explain` and the report's interactive prediction."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from nbayes.config.settings import Settings
from nbayes.errors import DataError
from nbayes.model.decision_policy import UNREACHABLE_PROBABILITY
from nbayes.output.formatter import NOTE_BRANCH, NOTE_NO_EVIDENCE
from nbayes.schema.column_names import make_column_resolver
from nbayes.serving.model import Model


class Explanation(NamedTuple):
    result: dict[str, Any]  # from `Model.predict`
    ranking: list[tuple[str, float]]  # the top classes and their probabilities; empty for a rejected row
    messages: list[str]  # descriptions of the result's note


def explain_rows(
    model: Model, rows: Sequence[str] | Sequence[Mapping[str, str]], settings: Settings, top: int = 1
) -> list[Explanation]:
    """Return an explanation of each row's prediction under `settings`. An omitted column is missing."""
    if model.matrix:
        raise DataError(
            "This model was fitted on a matrix, so only its `predict` in Python can explain a row."
        )
    inputs = [row if isinstance(row, str) else dict.fromkeys(model.columns, "") | dict(row) for row in rows]
    ignore = list(filter(make_column_resolver(model.columns), settings.ignore))
    results = model.predict(
        inputs,
        top=top,
        min_probability=settings.min_probability,
        explain=True,
        ignore=ignore,
        levels=settings.levels,
    )
    min_probability = max(settings.min_probability, model.decisions.min_probability)
    explanations = []
    for row, result in zip(inputs, results, strict=True):
        if result["probability"] is None:
            explanations.append(Explanation(result, [], [f"This row was {result['note']}."]))
            continue
        best_class = result.get("best_guess") or result["prediction"]
        probability = result["probability"]
        if result["prediction"] not in (None, best_class):  # `probability` is then that of a branch.
            probability = float(model.predict_proba([row], ignore=ignore)[0, model.classes.index(best_class)])
        ranks = range(2, min(top, len(model.classes)) + 1)
        ranking = [(best_class, probability)]
        ranking += [(result[f"prediction_{rank}"], result[f"probability_{rank}"]) for rank in ranks]
        explanations.append(Explanation(result, ranking, _describe_note(result, best_class, min_probability)))
    return explanations


def _describe_note(result: Mapping[str, Any], best_class: str, min_probability: float) -> list[str]:
    """A row has one note, but a row without evidence may also be withheld or predicted as a branch."""
    messages = []
    threshold = f"the minimum probability of {min_probability * 100:.4g}%"
    if result["note"] == NOTE_NO_EVIDENCE:
        messages.append("The model knows none of these terms, so it has no evidence for any class.")
    if result["prediction"] is None and min_probability == UNREACHABLE_PROBABILITY:
        messages.append("The answer is withheld, because this version can't reach its target precision.")
    elif result["prediction"] is None:
        messages.append(f"The answer is withheld, because the best guess is below {threshold}.")
    elif result["note"] == NOTE_BRANCH or result["prediction"] != best_class:
        messages.append(f"The answer is a branch, because no single class reaches {threshold}.")
    return messages
