"""Check that models do not depend on the processor's instruction set.

It compiles every kernel again, so pytest does not collect it. Run it from the repository root:

    python -m tests.reference.check_cpu_independence
"""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from numpy._core._multiarray_umath import __cpu_dispatch__

from tests.helpers.training import PROBLEMS, evaluate, make_frame, train_model

# These disable FMA and the wider SIMD instructions in the C library, Numba, NumPy and Arrow.
GENERIC_CPU_ENVIRONMENT = {
    "GLIBC_TUNABLES": "glibc.cpu.hwcaps=-FMA,-AVX2",
    "NUMBA_CPU_NAME": "generic",
    "NPY_DISABLE_CPU_FEATURES": " ".join(__cpu_dispatch__),
    "ARROW_USER_SIMD_LEVEL": "NONE",
}
OPTION_SETS = [
    {"test_fraction": 0.2},
    {"weight": "w", "bootstrap": True, "missing": "surrogate", "max_leaves": 9},
    {"step": "tree", "row_sampling": "gradient", "subsample": 0.4, "max_features": 2, "feature_sampling": "node"},
    {"offset": "w", "monotone": {"a": 1}, "nominal_splits": "multiway", "max_bins": 600},
    {"preset": None},
]


def write_datasets(directory):
    """Write a Parquet file for each problem. Both processes read these, because NumPy's exp depends on the CPU."""
    for problem in PROBLEMS:
        n_rows = 110_000 if problem == "binary" else 3000  # the coarse gradient format needs 100,000
        frame = make_frame(problem, n_rows, missing_fraction=0.1, n_levels=9, n_values=1000)
        frame.assign(w=np.linspace(0.1, 2, n_rows)).to_parquet(Path(directory, problem))


def compute_results(directory):
    """Train on each dataset in `directory` with each option set, and return the digests and exact metrics by case."""
    results = {}
    for problem in PROBLEMS:
        path = Path(directory, problem)
        for options in OPTION_SETS:
            if problem == "multiclass" and "offset" in options:
                continue
            model = train_model(path, problem, n_estimators=10, **options)
            results[f"{problem} {options}"] = [model.digest, *map(float.hex, evaluate(model, path).values())]
    return results


def compute_results_on_generic_cpu(directory):
    """Run `compute_results` in a subprocess that uses only the baseline instruction set."""
    command = [sys.executable, "-m", __spec__.name, directory]
    return json.loads(subprocess.check_output(command, env=os.environ | GENERIC_CPU_ENVIRONMENT))


def main():
    """Print the cases whose results differ, and return the exit status."""
    with tempfile.TemporaryDirectory() as directory:
        write_datasets(directory)
        native_results = compute_results(directory)
        generic_results = compute_results_on_generic_cpu(directory)
    mismatches = [case for case in native_results if native_results[case] != generic_results[case]]
    n_matches = len(native_results) - len(mismatches)
    print(f"{n_matches} of {len(native_results)} models are the same.", *mismatches, sep="\n")
    return 1 if mismatches else 0


if __name__ == "__main__":
    if len(sys.argv) > 1:  # the subprocess
        print(json.dumps(compute_results(sys.argv[1])))
    else:
        sys.exit(main())
