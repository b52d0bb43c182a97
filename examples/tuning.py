"""Tune options with Optuna on a dataset that is read and binned only once. Requires Optuna.

Usage: python examples/tuning.py [TRIAL_COUNT]
"""

import sys

import numpy as np
import optuna
import pandas as pd

import dgbt

N_ROUNDS = 40


def make_dataset(n_rows: int) -> pd.DataFrame:
    """Generate a regression problem with a nonlinear term, an interaction and one irrelevant feature."""
    rng = np.random.default_rng(0)
    features = pd.DataFrame(rng.normal(size=(n_rows, 4)), columns=["a", "b", "c", "d"])
    return features.assign(y=np.sin(2 * features.a) + features.b * features.c + rng.normal(0, 0.3, n_rows))


def main(n_trials: int) -> None:
    """Minimize the cross-validated RMSE over `n_trials` trials, and train a model with the best options."""
    with dgbt.prepare(make_dataset(3000), "y", progress=False) as prepared:

        def evaluate_trial(trial: optuna.Trial) -> float:
            folds = prepared.cross_validate(
                folds=3,
                n_estimators=N_ROUNDS,
                learning_rate=trial.suggest_float("learning_rate", 0.05, 0.5, log=True),
                max_depth=trial.suggest_int("max_depth", 2, 7),
                min_samples_leaf=trial.suggest_int("min_samples_leaf", 5, 100, log=True),
            )
            return folds["rmse"].mean()

        study = optuna.create_study(direction="minimize", sampler=optuna.samplers.TPESampler(seed=0))
        study.optimize(evaluate_trial, n_trials=n_trials)
        model = prepared.train(n_estimators=N_ROUNDS, **study.best_params)

    print(f"Best cross-validated RMSE: {study.best_value:.3f}")
    print(model.describe())


if __name__ == "__main__":
    main(int(sys.argv[1]) if len(sys.argv) > 1 else 5)
