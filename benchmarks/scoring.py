"""Time prediction and SHAP values on a pandas DataFrame, against the faster of XGBoost and LightGBM.

    python benchmarks/scoring.py DIRECTORY...

Each DIRECTORY holds a workload from workloads.py. Every library trains 100 rounds of depth 6 on the first training
file, and predicts the test file on all cores. Times are medians of alternating runs after a warm-up run.
"""

from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple, Self

import lightgbm
import numpy as np
import pandas as pd
import xgboost
from harness import Call, create_parser, print_table_header, print_table_row, time_alternately
from peers import FitConfig, get_dgbt_task, get_lightgbm_params, get_xgboost_params

import dgbt

COMPARISON_TITLES = ("Benchmark", "dgbt (s)", "Fastest peer", "Peer (s)", "Speedup")

_N_RUNS = 3
_PAUSE_SECONDS = 0.05
_N_SHAP_ROWS = 2000
_N_SINGLE_ROW_CALLS = 50


class Comparison(NamedTuple):
    """The times of dgbt and of the fastest peer on one benchmark."""

    title: str
    dgbt_seconds: float
    peer: str
    peer_seconds: float

    @classmethod
    def from_durations(cls, title: str, durations: Mapping[str, float]) -> Self:
        """Create a comparison from the seconds of each library, by name."""
        peer = min((name for name in durations if name != "dgbt"), key=durations.__getitem__)
        return cls(title, durations["dgbt"], peer, durations[peer])

    def format_values(self) -> tuple[str, ...]:
        """Return the text of the table columns COMPARISON_TITLES."""
        speedup = self.peer_seconds / self.dgbt_seconds
        return self.title, f"{self.dgbt_seconds:.3g}", self.peer, f"{self.peer_seconds:.3g}", f"**{speedup:.1f}x**"


def _encode_for_peers(features: pd.DataFrame) -> pd.DataFrame:
    """Convert strings to categories and a bit vector to columns, which the peers require. This is not timed."""
    if "bits" in features:
        return pd.DataFrame(np.stack(features["bits"]).view(np.uint8)).add_prefix("b")
    string_columns = [name for name in features if not pd.api.types.is_numeric_dtype(features[name])]
    return features.astype(dict.fromkeys(string_columns, "category"))


def train_xgboost(config: FitConfig, x: pd.DataFrame, y: pd.Series) -> xgboost.Booster:
    """Train XGBoost on a frame in memory, on all cores."""
    matrix = xgboost.QuantileDMatrix(x, y, enable_categorical=True)
    return xgboost.train(get_xgboost_params(config), matrix, config.n_rounds)


def train_lightgbm(config: FitConfig, x: pd.DataFrame, y: pd.Series) -> lightgbm.Booster:
    """Train LightGBM on a frame in memory, on all cores."""
    return lightgbm.train(get_lightgbm_params(config), lightgbm.Dataset(x, y), config.n_rounds)


def _infer_task(y: pd.Series) -> str:
    if y.dtype.kind == "f":
        return "regression"
    return "binary" if y.nunique() == 2 else "multiclass"


def compare_prediction_times(directory: Path) -> list[Comparison]:
    """Compare batch prediction, single-row prediction and SHAP values on the workload in `directory`."""
    training_file = min((directory / "train").iterdir())
    train_x = pd.read_parquet(training_file)
    train_y = train_x.pop("y")
    config = FitConfig(directory, _infer_task(train_y))
    test_x = pd.read_parquet(config.test_path).drop(columns="y")

    # The two sets are encoded together, because XGBoost rejects a category that training did not have.
    encoded_x = _encode_for_peers(pd.concat([train_x, test_x]))
    encoded_train_x = encoded_x[: len(train_x)]
    encoded_test_x = encoded_x[len(train_x) :].copy()

    model = dgbt.train(training_file, "y", preset="plain", task=get_dgbt_task(config.task), progress=False)
    predict = model.predict_proba if model.classes else model.predict
    xgboost_model = train_xgboost(config, encoded_train_x, train_y)
    lightgbm_model = train_lightgbm(config, encoded_train_x, train_y)

    def make_prediction_calls(x: pd.DataFrame, peer_x: pd.DataFrame) -> dict[str, Call]:
        return {
            "dgbt": lambda: predict(x),
            "xgboost": lambda: xgboost_model.inplace_predict(peer_x),
            "lightgbm": lambda: lightgbm_model.predict(peer_x),
        }

    def make_shap_calls(x: pd.DataFrame, peer_x: pd.DataFrame) -> dict[str, Call]:
        return {
            "dgbt": lambda: model.shap_values(x),
            "xgboost": lambda: xgboost_model.predict(
                xgboost.DMatrix(peer_x, enable_categorical=True), pred_contribs=True
            ),
            "lightgbm": lambda: lightgbm_model.predict(peer_x, pred_contrib=True),
        }

    def compare_calls(operation: str, calls: dict[str, Call], n_calls: int = 1) -> Comparison:
        workload = directory.name.split("-")[0]
        durations = time_alternately(calls, _N_RUNS, _PAUSE_SECONDS, n_calls)
        return Comparison.from_durations(f"`{workload}`: {operation}", durations)

    n_shap_rows = min(_N_SHAP_ROWS, len(test_x))
    batch_calls = make_prediction_calls(test_x, encoded_test_x)
    single_row_calls = make_prediction_calls(test_x[:1], encoded_test_x[:1])
    shap_calls = make_shap_calls(test_x[:n_shap_rows], encoded_test_x[:n_shap_rows])
    return [
        compare_calls(f"predict {len(test_x):,} rows", batch_calls),
        compare_calls("predict one row", single_row_calls, _N_SINGLE_ROW_CALLS),
        compare_calls(f"SHAP values for {n_shap_rows:,} rows", shap_calls),
    ]


def main() -> None:
    """Print the comparisons for each directory on the command line, as a Markdown table."""
    parser = create_parser(__doc__)
    parser.add_argument("directories", nargs="+", type=Path, metavar="DIRECTORY")
    arguments = parser.parse_args()
    print_table_header(*COMPARISON_TITLES)
    for directory in arguments.directories:
        for comparison in compare_prediction_times(directory):
            print_table_row(*comparison.format_values())


if __name__ == "__main__":
    main()
