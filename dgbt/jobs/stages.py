"""The train, evaluate, gate and publish stages of a run. Each is safe to repeat after the process is killed."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from time import monotonic

import dgbt
from dgbt.errors import DataError, Error
from dgbt.io.dataset import Dataset
from dgbt.jobs.cluster import JobCluster
from dgbt.jobs.config import JobConfig
from dgbt.jobs.gate import find_data_failures, find_metric_failures
from dgbt.jobs.holdout import GateSplit, find_new_files, hold_out_rows, select_files
from dgbt.jobs.planner import RunPlan
from dgbt.jobs.records import EvaluationRecord, FileEntry, RunId
from dgbt.jobs.registry import LockedRegistry
from dgbt.jobs.schema_diff import diff_schemas
from dgbt.model.model import Model
from dgbt.utils.filesystem import StoragePath

logger = logging.getLogger(__name__)


class StageRunner:
    """The stages of the unfinished run in `plan`. They update its record in place, and save it at each stage."""

    def __init__(self, job: JobConfig, plan: RunPlan, registry: LockedRegistry, cluster: JobCluster) -> None:
        self._job = job
        self._run = plan.run
        self._inputs = plan.inputs
        self._registry = registry
        self._cluster = cluster
        self._directory = registry.get_run_directory(plan.run.id)
        live_run_id = plan.run.previous_run_id
        self._is_backfill = live_run_id is not None and plan.run.date < RunId.parse(live_run_id).date
        self._needs_comparison = bool(job.gate.max_worse) and live_run_id is not None and not self._is_backfill

    def run_stages(self) -> None:
        """Bring the run to the status "published", "rejected" or "backfill", or to "failed" on a dgbt error."""
        run = self._run
        pointer = self._registry.read_pointer()
        if pointer and pointer.was_live(run.id):  # it was killed between publishing and saving its status
            run.status = "published"
            self._registry.write_run(run)
            return

        train_data, gate_data = self._split_gate_rows()
        with self._record_stage("train"):
            model = self._train_model(train_data)
            run.digest = model.digest
            run.options = model.options
            run.schema_changes = diff_schemas(self._live_model.schema, model.schema) if self._live_model else []
        with self._record_stage("evaluate"):
            evaluation = self._evaluate_models(model, gate_data)
            run.metrics = evaluation.gate_metrics or evaluation.validation_metrics or {}
            run.live_metrics = evaluation.live_metrics or {}
            self._registry.write_evaluation(run.id, evaluation)
            report_data = gate_data if evaluation.gate_metrics else None
            dgbt.report(model, report_data, out=str(self._directory / "report.html"), **self._cluster.run_options)
        with self._record_stage("gate"):
            run.gate_failures = [
                *find_data_failures(self._job.gate, model, self._live_model),
                *find_metric_failures(self._job.gate, evaluation, self._needs_comparison),
            ]

        if run.gate_failures:
            run.status = "rejected"
        elif self._is_backfill:
            run.status = "backfill"
        else:
            with self._record_stage("publish"):
                previous_run_ids = pointer.published_run_ids if pointer else []
                rolled_back_run_ids = pointer.rolled_back_run_ids if pointer else []
                self._registry.set_live_run(run.id, previous_run_ids, rolled_back_run_ids)
            run.status = "published"
        self._registry.write_run(run)

    @contextmanager
    def _record_stage(self, stage: str) -> Iterator[None]:
        """Save the start of `stage`, and then either add its duration to the record or save its error."""
        run = self._run
        start_time = monotonic()
        run.stage = stage
        run.status = "unfinished"
        run.error = None
        self._registry.write_run(run)
        logger.info("Run %s: %s", run.id, stage)
        try:
            yield
        except Error as error:
            run.status = "failed"
            run.error = str(error)
            with suppress(Error):  # a failure to save must not hide the original error
                self._registry.write_run(run)
            raise
        run.set_stage_seconds(stage, run.stage_seconds.get(stage, 0) + monotonic() - start_time)

    @cached_property
    def _live_model(self) -> Model | None:
        live_run_id = self._run.previous_run_id
        return None if live_run_id is None else self._registry.load_model(live_run_id)

    def _list_live_model_files(self) -> list[FileEntry]:
        """Return the files that the live model was trained on or stopped early on, if it is to be compared."""
        if not self._needs_comparison or self._live_model is None:
            return []
        recorded_files = self._registry.read_input_files(str(self._run.previous_run_id))
        return [*self._live_model.summary["files"], *(recorded_files.training_files if recorded_files else [])]

    def _split_gate_rows(self) -> GateSplit:
        """Select rows for the gate that none of the evaluated models used for training or early stopping."""
        data, gate_data, files = self._inputs
        live_model_files = self._list_live_model_files()
        if gate_data is not None:
            new_paths = find_new_files(gate_data, [*files.training_files, *live_model_files])
            if n_excluded := len(gate_data.files) - len(new_paths):
                logger.warning(
                    "%s files of gate.path are excluded, since a model was trained on them.", f"{n_excluded:,}"
                )
            return GateSplit(data, select_files(gate_data, new_paths) if new_paths else None)
        if self._needs_comparison:
            new_paths = find_new_files(data, [*files.validation, *files.init_model, *live_model_files])
            if new_paths:
                return hold_out_rows(data, new_paths, self._job.gate.holdout)
        return GateSplit(data, None)

    def _train_model(self, data: Dataset) -> Model:
        """Train and save the model, or load it if an interrupted attempt has saved it. Then delete the checkpoint."""
        job = self._job
        run_id = self._run.id
        if checkpoint_root := job.train_options.get("checkpoint"):
            checkpoint_url = f"{checkpoint_root.rstrip('/')}/{run_id}"
        else:
            checkpoint_url = str(self._directory / "checkpoint")
        if self._registry.has_model(run_id):
            model = self._registry.load_model(run_id)
        else:
            options = job.train_options | self._cluster.run_options | {"checkpoint": checkpoint_url}
            model = dgbt.train(data, job.target, **options)
            self._registry.save_model(run_id, model)
        checkpoint_directory = StoragePath.from_url(checkpoint_url, job.storage_options)
        with suppress(OSError):  # it is small, and some buckets do not allow deletion
            checkpoint_directory.filesystem.rm(checkpoint_directory.path, recursive=True)
        return model

    def _evaluate_models(self, model: Model, gate_data: Dataset | None) -> EvaluationRecord:
        """Evaluate the new model on `gate_data`, and the live model too if it is to be compared."""
        evaluation = EvaluationRecord(validation_metrics=model.summary.get("test_metrics"))
        if gate_data is None:
            return evaluation
        try:
            evaluation.gate_metrics = dgbt.evaluate(model, gate_data, **self._cluster.run_options)
            if self._needs_comparison and self._live_model:
                evaluation.live_metrics = dgbt.evaluate(self._live_model, gate_data, **self._cluster.run_options)
        except DataError as error:  # there are no usable rows, or a model does not accept a column or class
            failed_model = "live" if evaluation.gate_metrics else "new"
            evaluation.error = f"The {failed_model} model cannot be evaluated: {error}"
        return evaluation
