"""Write the golden results and the stored fixtures with the installed release of dgbt.

    python -m tests.compatibility.write_fixtures OUTPUT_DIRECTORY

A release's fixtures are written once, by that release, and never again.
"""

import itertools
import json
import pickle
import sys
import tarfile
import tempfile
from contextlib import chdir
from pathlib import Path

import fsspec
import numpy as np

import dgbt
from tests.compatibility import cases


def write_golden_results(output_directory):
    results = {name: cases.summarize_golden_case(name) for name in cases.GOLDEN_CASES}
    results |= {name: cases.summarize_cross_validation_case(name) for name in cases.CROSS_VALIDATION_CASES}
    lines = ",\n".join(f"{json.dumps(name)}: {json.dumps(result)}" for name, result in results.items())
    (output_directory / "golden.json").write_text(f"{{\n{lines}\n}}\n")


def write_models():
    expected = {}
    for name, case in cases.STORED_MODELS.items():
        model, frame = cases.train_model(**case), cases.make_frame(case["problem"])[:40]
        expected[name] = {
            "digest": model.digest,
            "raw": np.asarray(model.predict_raw(frame)).tolist(),
            "shap": np.asarray(model.shap_values(frame[:3])).tolist(),
            "importance": {kind: model.importance(kind).to_dict() for kind in ("gain", "split", "influence")},
        }
        model.save(f"{name}.json")
        Path(f"{name}.pickle").write_bytes(pickle.dumps(model))  # after use, so that it holds cached attributes too
    return expected


def write_estimators():
    expected = {}
    for name, problem in cases.STORED_ESTIMATORS.items():
        frame = cases.make_frame(problem)
        features = frame[cases.BASIC_FEATURES]
        estimator = getattr(dgbt, name)(n_estimators=4, max_depth=3, progress=False).fit(features, frame.y)
        expected[name] = {"digest": estimator.model_.digest, "predictions": estimator.predict(features[:40]).tolist()}
        Path(f"{name}.pickle").write_bytes(pickle.dumps(estimator))
    return expected


def write_checkpoints():
    expected = {}
    for name, (saved_round_count, case) in cases.STORED_CHECKPOINTS.items():
        rounds, counter = [], itertools.count(1)
        digest = cases.train_model(**case, callbacks=[rounds.append]).digest
        cases.train_model(
            **case,
            checkpoint=f"checkpoint-{name}",
            callbacks=[lambda _, counter=counter, last=saved_round_count: next(counter) == last],
        )
        expected[name] = {"digest": digest, "remaining_rounds": [row["round"] for row in rounds[saved_round_count:]]}
    return expected


def write_job():
    """Run the job on two days, and record the model that a third day gives."""
    Path("job.toml").write_text(cases.JOB_FILE)
    digests = []
    for day in (1, 2, 3):
        Path(f"day-{day}.parquet").write_bytes(content := cases.make_job_partition(day))
        cases.add_job_partition(day, content)
        if day == 3:
            Path("models").copy("saved-models")
            fsspec.filesystem("memory").get(cases.JOB_SCORES_URL, "scores", recursive=True)
        dgbt.run_job("job.toml", f"2025-01-{day:02}")
        digests.append(dgbt.load("models").digest)
    return digests


def main(output_directory):
    output_directory.mkdir(parents=True)
    write_golden_results(output_directory)
    with tempfile.TemporaryDirectory() as directory, chdir(directory):
        expected = {"models": write_models(), "estimators": write_estimators(), "checkpoints": write_checkpoints()}
        expected["job"] = write_job()
        Path("expected.json").write_text(json.dumps(expected))
        with tarfile.open(output_directory / "stored.tar.xz", "w:xz") as archive:
            for path in sorted(Path().iterdir()):
                if path.name != "models":
                    archive.add(path, path.name.removeprefix("saved-"))


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve())
