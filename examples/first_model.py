"""Train on a DataFrame with strings and missing values, and inspect the model.

Usage: python examples/first_model.py [OUTPUT_DIRECTORY]
"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd

import dgbt


def make_customers(n_rows: int) -> pd.DataFrame:
    """Generate customers whose churn depends on their plan, tenure and support calls, but not on their age."""
    rng = np.random.default_rng(0)
    plans = rng.choice(["monthly", "yearly", "family"], n_rows)
    tenure_months = rng.integers(1, 72, n_rows)
    support_calls = rng.poisson(1.5, n_rows)
    log_odds = -1 + 1.2 * (plans == "monthly") - tenure_months / 25 + 0.5 * support_calls
    return pd.DataFrame(
        {
            "plan": plans,
            "tenure_months": tenure_months,
            "support_calls": support_calls,
            "age": np.where(rng.random(n_rows) < 0.2, np.nan, rng.integers(18, 90, n_rows)),
            "outcome": np.where(rng.logistic(size=n_rows) < log_odds, "churned", "retained"),
        }
    )


def main(output_directory: Path) -> None:
    """Train and evaluate a model, and write it and its report to `output_directory`."""
    customers = make_customers(5000)
    train_customers = customers[:4000]
    test_customers = customers[4000:]

    model = dgbt.train(train_customers, "outcome")
    print(model.describe())
    print(f"AUC on test rows: {dgbt.evaluate(model, test_customers)['auc']:.3f}")
    print(model.predict_proba(test_customers.head()))
    print(dgbt.permutation_importance(model, test_customers))

    model.save(output_directory / "churn.json")
    report_path = output_directory / "churn.html"
    dgbt.report(model, test_customers, out=report_path)
    print(f"Open {report_path} in a browser.")


if __name__ == "__main__":
    main(Path(sys.argv[1] if len(sys.argv) > 1 else "dgbt-example"))
