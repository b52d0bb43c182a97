"""Predict activity from molecular fingerprints, and validate on scaffolds that are absent from the training rows."""

import numpy as np
import pandas as pd

import dgbt


def make_compounds(n_rows: int, n_bits: int = 512, n_scaffolds: int = 150) -> pd.DataFrame:
    """Generate compounds whose activity depends on three bits. Compounds with one scaffold have bits in common."""
    rng = np.random.default_rng(0)
    scaffolds = rng.integers(n_scaffolds, size=n_rows)
    scaffold_bits = rng.random((n_scaffolds, n_bits)) < 0.05
    bits = scaffold_bits[scaffolds] | (rng.random((n_rows, n_bits)) < 0.1)
    log_odds = -2.5 + 4 * bits[:, 42] + 3 * bits[:, 300] - 2 * bits[:, 7]
    return pd.DataFrame(
        {
            "scaffold": scaffolds,
            "ecfp": ["".join(row) for row in np.where(bits, "1", "0")],  # the format of RDKit's ToBitString
            "active": rng.logistic(size=n_rows) < log_odds,
        }
    )


def main() -> None:
    """Train with each bit as a feature, and print the validation AUC and the most important bits."""
    model = dgbt.train(
        make_compounds(3000),
        "active",
        vectors={"ecfp": "bits"},  # the other encodings are "hex", "packed" and "bytes"; list columns need no option
        test_fraction=0.25,
        test_group="scaffold",
        n_estimators=60,
    )
    print(f"AUC on new scaffolds: {model.summary['test_metrics']['auc']:.3f}")
    print(model.importance().head(3))


if __name__ == "__main__":
    main()
