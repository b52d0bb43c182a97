"""Model insurance claim counts with a Poisson loss, using the logarithm of the exposure as an offset."""

import numpy as np
import pandas as pd

import dgbt


def make_policies(n_rows: int) -> pd.DataFrame:
    """Generate policies whose claim rate depends on the driver's age, the engine power and the area."""
    rng = np.random.default_rng(0)
    exposure_years = rng.uniform(0.05, 1, n_rows)
    ages = rng.integers(18, 85, n_rows)
    engine_powers = rng.integers(40, 220, n_rows)
    areas = rng.choice(["city", "suburb", "country"], n_rows)
    annual_rates = 0.1 * np.where(ages < 25, 2.5, 1) * np.where(areas == "city", 1.6, 1) * (engine_powers / 100) ** 0.7
    return pd.DataFrame(
        {
            "age": ages,
            "engine_power": engine_powers,
            "area": areas,
            "log_exposure": np.log(exposure_years),
            "claims": rng.poisson(exposure_years * annual_rates),
        }
    )


def main() -> None:
    """Train a model, check its calibration on test rows, and predict the annual claim rate of two drivers."""
    policies = make_policies(30_000)
    train_policies = policies[:20_000]
    test_policies = policies[20_000:]

    model = dgbt.train(
        train_policies,
        "claims",
        loss="poisson",
        offset="log_exposure",
        monotone={"engine_power": 1},  # the predicted rate must not decrease with the engine power
        max_depth=3,
    )
    claim_ratio = model.predict(test_policies).sum() / test_policies["claims"].sum()
    print(f"Ratio of predicted to actual claims: {claim_ratio:.3f}")

    # An offset of 0 is an exposure of one year, so the prediction is the annual rate.
    quotes = pd.DataFrame({"age": [20, 45], "engine_power": 100, "area": "city", "log_exposure": 0.0})
    print(quotes.assign(annual_claim_rate=model.predict(quotes)))


if __name__ == "__main__":
    main()
