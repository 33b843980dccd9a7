"""Planning the prediction of a pipeline config's inbox."""

from collections.abc import Sequence

from nbayes.config.pipeline_config import PipelineConfig
from nbayes.output.destination import Destination, ProtectedInput
from nbayes.pipeline.context import RunContext, cache_stage_result
from nbayes.pipeline.inbox.commit_log import CommitLog, make_output_name
from nbayes.pipeline.inbox.planning import plan_pending_files
from nbayes.pipeline.prediction.plan import PredictionPlan, plan_scoring
from nbayes.pipeline.preflight import validate_output


@cache_stage_result
def plan_inbox(
    context: RunContext, config: PipelineConfig, protected_inputs: Sequence[ProtectedInput], join_shards: bool
) -> PredictionPlan:
    """Return a plan to score every inbox file or, if `config.output` is a directory, only the new rows."""
    version = context.registry.get_version(context.settings.version)
    destination = validate_output(config, protected_inputs)
    file_errors: dict[str, str] = {}
    pending_files = None
    if destination.type == "directory":
        commit_log = CommitLog(destination.path, config.predict)
        pending_files = plan_pending_files(
            commit_log,
            context.runner,
            lambda file: context.get_output_permissions([file], commit_log.output),
            file_errors,
        )
        files = pending_files.unscored_files
        staged_path = commit_log.get_staging_path(make_output_name(version.number, destination.format))
        destination = Destination(staged_path, context.runner.destination_type, destination.format)
    else:
        files = context.source.list_files(file_errors)
    return plan_scoring(
        context,
        version,
        files,
        destination,
        file_errors=file_errors,
        pending_files=pending_files,
        join_shards=join_shards,
    )
