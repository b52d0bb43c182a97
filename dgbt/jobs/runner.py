"""`dgbt.run_job`, which runs the stages of a job in order, and its result."""

import datetime
from collections.abc import Mapping
from dataclasses import dataclass
from time import monotonic

from dgbt.errors import GateError
from dgbt.jobs.cluster import JobCluster
from dgbt.jobs.config import JobConfig, read_job
from dgbt.jobs.planner import plan_run
from dgbt.jobs.records import RunRecord
from dgbt.jobs.registry import LockedRegistry, ModelRegistry
from dgbt.jobs.scoring import score_data
from dgbt.jobs.stages import StageRunner
from dgbt.utils.filesystem import Url
from dgbt.utils.progress import Progress

_OUTCOME_DESCRIPTIONS = {
    "published": "passed the gate and was published",
    "backfill": "passed the gate, and was not published since the live model has a later date",
    "rejected": "failed the gate",
}


@dataclass(frozen=True)
class JobResult:
    """The result of `dgbt.run_job`. `str` gives the summary that `dgbt run` prints.

    Attributes
    ----------
    run : RunRecord
        The record of the run, with attributes such as `id`, `status`, `digest` and `metrics`.
    run_directory : str
        The path or URL of the run's files.
    live_run_id : str or None
        The run whose model is now live, if there is one.
    is_unchanged : bool
        Whether `run` is a previous run with the same inputs, so that nothing was trained.
    messages : list of str
        Further lines of the summary, about resuming, scoring and rollbacks.
    """

    run: RunRecord
    run_directory: str
    live_run_id: str | None
    is_unchanged: bool
    messages: list[str]

    def __str__(self) -> str:
        run = self.run
        outcome = _OUTCOME_DESCRIPTIONS[run.status]
        if self.is_unchanged:
            lines = [f"Nothing to train: the inputs are unchanged since run {run.id}, which {outcome}."]
        else:
            lines = [f"Run {run.id} {outcome}."]
        lines += [f"  {failure}" for failure in run.gate_failures]
        if metrics := _format_metrics(run.metrics):
            lines.append(f"Metrics: {metrics}")
        if live_metrics := _format_metrics(run.live_metrics):
            lines.append(f"Run {run.previous_run_id} on the same rows: {live_metrics}")
        if run.previous_run_id:
            heading = f"Columns and levels since run {run.previous_run_id}:"
            lines.append(heading if run.schema_changes else f"{heading} no change.")
        lines += [f"  {change}" for change in run.schema_changes]
        lines += [f"Files: {self.run_directory}", f"Live model: {self.live_run_id or 'none'}", *self.messages]
        return "\n".join(lines)


def run_job(job: Url, date: datetime.date | str | None = None) -> JobResult:
    """Run a job file: check the data, train, evaluate, apply the gate, publish, and score.

    It is always safe to call this again. If the job and its files are unchanged, nothing is trained or written, and a
    run that was killed resumes from its checkpoint.

    Parameters
    ----------
    job : str or path-like
        The local path of the TOML job file.
    date : datetime.date or str, optional
        The date that `{date}` and windows in the job file refer to, as a date or as "YYYY-MM-DD". The default is
        today in UTC.

    Returns
    -------
    JobResult
        The outcome of the run. `print` shows its summary.

    Raises
    ------
    GateError
        If the new model fails the gate. The live model is unchanged, and scoring has been done with it. The message
        is the summary of the run.
    JobBusyError
        If another run holds the lock on the job's output directory.
    OptionError
        If the job file or `date` is not valid.
    DataError
        If the data is missing or cannot be used.
    ResourceError
        If an output cannot be written, or there is too little memory or disk space.
    ClusterError
        If the cluster cannot be started or reached.
    """
    config = read_job(job, date)
    with (
        Progress(config.run_options.get("progress", True)),
        ModelRegistry(config.output_url, config.storage_options).acquire_lock() as registry,
        JobCluster(config) as cluster,
    ):
        result = _run_locked_job(config, registry, cluster)
    is_rejected = bool(result.run.gate_failures) and result.live_run_id != result.run.id  # `rollback` can overrule it
    if is_rejected:
        raise GateError(str(result))
    return result


def _run_locked_job(job: JobConfig, registry: LockedRegistry, cluster: JobCluster) -> JobResult:
    start_time = monotonic()
    plan = plan_run(job, registry)
    run = plan.run
    is_unchanged = run.is_finished
    messages = []
    if not is_unchanged:
        if run.stage_seconds:
            messages.append(f"It was resumed from its {run.stage} stage.")
        if new_files := plan.inputs.data.new_files:
            messages.append(f"{len(new_files):,} files that were added after it started are left for the next run.")
        run.set_stage_seconds("check", monotonic() - start_time)
        StageRunner(job, plan, registry, cluster).run_stages()

    if job.scoring:
        start_time = monotonic()
        scoring_result = score_data(job, run.id, registry, cluster)
        messages.append(scoring_result.message)
        if scoring_result.has_scored:
            run.set_stage_seconds("score", monotonic() - start_time)
            registry.write_run(run)

    pointer = registry.read_pointer()
    if pointer and run.id in pointer.rolled_back_run_ids:
        messages.insert(0, f"Run {run.id} has been rolled back, and is not published again.")
    run_directory = str(registry.get_run_directory(run.id))
    return JobResult(run, run_directory, pointer.run_id if pointer else None, is_unchanged, messages)


def _format_metrics(metrics: Mapping[str, float | None]) -> str:
    return "  ".join(f"{name} {value:.5g}" for name, value in metrics.items() if value is not None)
