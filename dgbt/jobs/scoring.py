"""The score stage, which writes the live model's predictions for new data unless they are up to date."""

import logging
from typing import NamedTuple

import dgbt
from dgbt.errors import ResourceError
from dgbt.io.writer import SUCCESS_FILE_NAME
from dgbt.jobs.cluster import JobCluster
from dgbt.jobs.config import JobConfig
from dgbt.jobs.hashing import hash_scoring_inputs
from dgbt.jobs.inputs import drop_missing_paths, open_files
from dgbt.jobs.records import ScoringRecord
from dgbt.jobs.registry import LockedRegistry
from dgbt.utils.filesystem import StoragePath

logger = logging.getLogger(__name__)


class ScoringResult(NamedTuple):
    """Whether scores were written, and a sentence for the summary of the run."""

    has_scored: bool
    message: str


def score_data(job: JobConfig, run_id: str, registry: LockedRegistry, cluster: JobCluster) -> ScoringResult:
    """Score the data in the [score] section of `job` with the live model, on behalf of the run `run_id`.

    Raises ResourceError if `score.out` holds files that this job did not write.
    """
    scoring = job.scoring
    assert scoring is not None
    output_directory = StoragePath.from_url(scoring.output_url, job.storage_options)
    pointer = registry.read_pointer()
    if pointer is None:
        return ScoringResult(False, "Nothing was scored: there is no live model.")

    model = registry.load_model(pointer.run_id)
    selection = drop_missing_paths(scoring.data, job.storage_options)
    files = open_files(selection, job.storage_options, reference=model.schema).files
    record = ScoringRecord(
        output_url=str(output_directory),
        inputs_hash=hash_scoring_inputs(scoring, files),
        model_run_id=pointer.run_id,
        scoring_run_id=run_id,
    )

    existing_record = registry.read_scoring_record(record.output_url)
    with output_directory.translate_errors("list", ResourceError):
        existing_names = output_directory.list_names()
        is_occupied = bool(existing_names) or output_directory.is_file()
    if existing_record and SUCCESS_FILE_NAME in existing_names and existing_record.is_up_to_date(record, pointer):
        return ScoringResult(
            False,
            f"The scores in {output_directory} are up to date, from the model of run {existing_record.model_run_id}.",
        )
    if existing_record is None and is_occupied:
        raise ResourceError(
            f"score.out = {output_directory} holds files that this job did not write. Choose a new or empty directory."
        )

    logger.info("Scoring with the model of run %s", pointer.run_id)
    registry.write_scoring_record(record)  # this claims the directory, so that a rerun after a kill may overwrite it
    summary = dgbt.predict(
        model,
        selection.paths,
        out=scoring.output_url,
        overwrite=True,
        keep=scoring.keep,
        shap=scoring.shap,
        filters=selection.filters,
        **cluster.run_options,
    )
    record.is_complete = True
    registry.write_scoring_record(record)
    return ScoringResult(True, f"Scored with the model of run {pointer.run_id}: {summary}")
