"""The definition of a pipeline run: its stages in order (`STAGES`) and its failure policy.

`nbayes run` calls `run_pipeline`, `nbayes train` calls `run_training`, and Airflow's tasks call `run_task`.
A stage gets its inputs by calling the earlier stages' functions, whose results are cached. So it can run in
any process, and it recomputes any input that has been deleted.
"""

from collections.abc import Callable, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, field
from functools import cached_property, partial
from itertools import groupby
from typing import Any, Literal, NamedTuple

import msgspec

from nbayes import storage
from nbayes.config.pipeline_config import Action, PipelineConfig
from nbayes.config.settings import Settings
from nbayes.errors import ModelError, NBayesError, Refused, format_error
from nbayes.output.destination import ProtectedInput
from nbayes.pipeline import preflight
from nbayes.pipeline.context import RunContext, open_prediction_context
from nbayes.pipeline.label_issues.output import back_up_if_edited
from nbayes.pipeline.label_issues.search import LabelIssueResult, find_label_issues
from nbayes.pipeline.prediction.inbox import plan_inbox
from nbayes.pipeline.prediction.plan import PredictionPlan
from nbayes.pipeline.prediction.run import PredictionResult, predict
from nbayes.pipeline.prediction.score import run_scoring_pass, run_scoring_passes
from nbayes.pipeline.recording import Listener, RunRecorder, delete_obsolete_run_records
from nbayes.pipeline.training.build import build_dictionary, evaluate_current_version
from nbayes.pipeline.training.count import count_classes, count_terms
from nbayes.pipeline.training.plan import plan_training
from nbayes.pipeline.training.promote import (
    TrainingResult,
    apply_promotion_gate,
    format_refusal,
    log_training_result,
)
from nbayes.readers.data_source import DataSource

Phase = Literal["preflight", "train", "suspects", "predict"]


class RunResult(msgspec.Struct):
    """What `--json` prints. `status` is a TrainingResult's, "failed", or "skipped" without training."""

    status: str = "skipped"
    version: int | None = None
    current: int | None = None
    reasons: list[str] = []
    rows: int | None = None
    accuracy: float | None = None  # on held-out rows
    live_accuracy: float | None = None
    changes: list[str] = []
    predictions: PredictionResult | None = None
    suspects: LabelIssueResult | None = None
    errors: list[str] = []


@dataclass
class PipelineRun:
    """One run's inputs and, as its stages finish, its `result` and `errors`."""

    training: RunContext
    config: PipelineConfig | None = None  # None for `nbayes train`, which only trains
    action: Action = "retrain"
    join_shards: bool = True  # see `group_shards_into_passes`
    live_config: PipelineConfig | None = None  # the config that owns the model, unless the run is ad hoc
    protected_inputs: Sequence[ProtectedInput] = ()  # must not be overwritten, like the inputs of `config`
    stores_prediction_record: bool = True
    listener: Listener = None
    result: RunResult = field(default_factory=RunResult)
    errors: list[Exception] = field(default_factory=list)

    @property
    def trains(self) -> bool:
        return self.action != "predict"

    @property
    def predicts(self) -> bool:
        return self.config is not None and self.config.should_predict(self.action)

    @cached_property
    def prediction(self) -> RunContext:
        config = self.config
        assert config
        return open_prediction_context(
            config.predict, config.model, config.output, config.settings, self.training.run_id
        )

    def get_prediction_plan(self) -> PredictionPlan:
        assert self.config
        return plan_inbox(self.prediction, self.config, self.protected_inputs, self.join_shards)

    def create_recorder(self, phase: Phase) -> RunRecorder:
        """Return the recorder of `phase`. A preflight failure counts against the phase that was due first."""
        config = self.config
        if not config or phase == "train" or (phase == "preflight" and self.trains):
            return RunRecorder("train", self.training, self.listener)
        if phase == "suspects":
            return RunRecorder("suspects", self.training, self.listener)
        context = RunContext("predict", config.predict, config.model, config.settings)
        return RunRecorder("predict", context, self.listener, self.stores_prediction_record)

    def close_prediction(self) -> None:
        with suppress(ModelError):  # Without a model, prediction never started.
            self.prediction.close()

    def raise_error(self) -> None:
        """Raise the first of `errors`, if there is one. A refused version is a `Refused`."""
        if self.errors:
            raise self.errors[0]


def _check_output(run: PipelineRun) -> None:
    if run.config and run.predicts:
        preflight.validate_output(run.config, run.protected_inputs)


def _start_training(run: PipelineRun) -> None:
    """List the files and infer their schema, with the checks that must pass before anything is promoted."""
    run.create_recorder("train").start()
    if run.live_config:
        delete_obsolete_run_records(run.live_config)
    if run.config:
        preflight.validate_suspects_path(run.config)
    plan = plan_training(run.training)
    if run.config and run.predicts:
        preflight.validate_keep(run.config, plan.spec.schema)


def _count_classes(run: PipelineRun) -> None:
    count_classes(run.training, plan_training(run.training))


def _count_terms(run: PipelineRun) -> None:
    count_terms(run.training, plan_training(run.training))


def _build_version(run: PipelineRun) -> int:
    """Evaluate the current version on the new rows, then tune and store a new one. Return its number."""
    context = run.training
    plan = plan_training(context)
    class_counts = count_classes(context, plan)
    totals = count_terms(context, plan)
    return build_dictionary(context, plan, class_counts, totals, evaluate_current_version(context, plan))


def _promote_version(run: PipelineRun) -> None:
    context = run.training
    version = _build_version(run)
    plan = plan_training(context)
    evaluation = evaluate_current_version(context, plan)
    result = apply_promotion_gate(context, plan, count_classes(context, plan), evaluation, version)
    log_training_result(context, plan, result)
    run.result = _summarize_training(context, result)
    run.create_recorder("train").finish(result)
    if result.status == "refused":
        run.errors.append(Refused(format_refusal(context, result)))


def _list_label_issues(run: PipelineRun) -> None:
    config = run.config
    if not config or not config.suspects:
        return
    # `keep` names columns of the inbox, which the labelled data needn't have.
    settings = msgspec.structs.replace(config.settings, keep=(), version=None)
    with back_up_if_edited(config.suspects):
        result = find_label_issues(config.data, config.model, config.suspects, settings)
    run.create_recorder("suspects").finish(result)
    run.result.suspects = msgspec.structs.replace(result, top_label_issues=[])


def _start_prediction(run: PipelineRun) -> int:
    """Pin the version and select the rows to score. Return the number of scoring passes."""
    run.create_recorder("predict").start()
    return len(run.get_prediction_plan().passes)


def _score_rows(run: PipelineRun, pass_index: int | None = None) -> None:
    """Run the scoring pass `pass_index`, or by default all of them."""
    plan = run.get_prediction_plan()
    if pass_index is None:
        run_scoring_passes(run.prediction, plan)
    elif pass_index < len(plan.passes):  # A recomputed plan may have fewer. The next stage runs any extra.
        run_scoring_pass(run.prediction, plan, pass_index)


def _commit_predictions(run: PipelineRun) -> None:
    """Merge the passes' scores and write the output. Files that couldn't be scored are then an error."""
    run.result.predictions, error = predict(run.prediction, run.get_prediction_plan())
    run.create_recorder("predict").finish(run.result.predictions, error)
    if error:
        run.errors.append(error)


class Stage(NamedTuple):
    phase: Phase
    function: Callable[..., Any]  # takes the PipelineRun
    task_id: str  # of the Airflow task that runs it
    concurrent: bool = False  # whether it may run at the same time as an adjacent concurrent stage


STAGES = (
    Stage("preflight", _check_output, "plan_training"),
    Stage("train", _start_training, "plan_training"),
    Stage("train", _count_classes, "ClassPrior", concurrent=True),
    Stage("train", _count_terms, "ConditionalProbability", concurrent=True),
    Stage("train", _build_version, "build_dictionary"),
    Stage("train", _promote_version, "gate"),
    Stage("suspects", _list_label_issues, "list_suspects"),
    Stage("predict", _start_prediction, "plan_prediction"),
    Stage("predict", _score_rows, "PredictProbability"),
    Stage("predict", _commit_predictions, "Combiner"),
)


def should_predict(run: PipelineRun, *, training_failed: bool) -> bool:
    """The failure policy: if training fails or is refused, predict with the current version, if any."""
    return run.predicts and (not training_failed or bool(run.training.registry.list_served_versions()))


def run_pipeline(config: PipelineConfig, action: Action = "both") -> PipelineRun:
    """Run every stage in this process, and return the finished run. Only a preflight failure raises."""
    context = RunContext("train", config.data, config.model, config.settings)
    run = PipelineRun(context, config, action, live_config=config)
    _run_phase(run, "preflight")
    if run.trains:
        try:
            run.result.status = "failed"  # until the gate has decided
            with closing(run.training):
                _run_phase(run, "train")
            if not run.errors:
                _run_phase(run, "suspects")
        except (NBayesError, OSError) as error:
            run.errors.append(error)
    training_error_count = len(run.errors)
    if should_predict(run, training_failed=bool(run.errors)):
        try:
            try:
                _run_phase(run, "predict")
            finally:
                run.close_prediction()
        except (NBayesError, OSError) as error:
            run.errors.append(error)
    run.result.errors = list(map(format_error, run.errors))
    if len(run.errors) > 1 or any(isinstance(error, OSError) for error in run.errors):
        messages = list(run.result.errors)
        if 0 < training_error_count < len(messages):
            messages[training_error_count] = f"Prediction failed too: {messages[training_error_count]}"
        run.errors = [NBayesError("\n".join(messages))]
    return run


def run_training(data: DataSource | storage.Paths, model: storage.Path, settings: Settings) -> PipelineRun:
    """Run the training stages in this process, and return the finished run. A refusal doesn't raise."""
    run = PipelineRun(RunContext("train", data, model, settings))
    with closing(run.training):
        _run_phase(run, "train")
    return run


def run_task(run: PipelineRun, task_id: str, **arguments: Any) -> Any:
    """Run only what belongs to the Airflow task `task_id`, and return the result of its stage function."""
    for stage in STAGES:
        if stage.task_id == task_id:
            result = _call_recorded(run, stage.phase, partial(stage.function, run, **arguments))
    return result


def _run_phase(run: PipelineRun, phase: Phase) -> None:
    stages = [stage for stage in STAGES if stage.phase == phase]

    def run_stages() -> None:
        for concurrent, group in groupby(stages, key=lambda stage: stage.concurrent):
            calls = [partial(stage.function, run) for stage in group]
            if concurrent:
                run.training.runner.run_concurrently(*calls)
            else:
                for call in calls:
                    call()

    _call_recorded(run, phase, run_stages)


def _call_recorded(run: PipelineRun, phase: Phase, function: Callable[[], Any]) -> Any:
    """Call `function` with the retries of `phase`, and write any failure to that phase's run record."""
    with run.create_recorder(phase).record_failure():
        if phase == "train":
            return run.training.run_with_retry(lambda _: function())
        if phase == "predict":
            return run.prediction.run_with_retry(lambda _: function())
        return function()  # `find_label_issues` does its own retries.


def _summarize_training(context: RunContext, result: TrainingResult) -> RunResult:
    manifest = context.registry.get_version(result.version).manifest
    summary = RunResult(**msgspec.structs.asdict(result), rows=manifest.rows.used)
    summary.accuracy = manifest.metrics.accuracy if manifest.metrics else None
    if result.status != "unchanged":
        summary.live_accuracy = manifest.live.metrics.accuracy if manifest.live else None
        summary.changes = manifest.changes
    return summary
