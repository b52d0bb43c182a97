"""The scikit-learn estimators. Importing them raises MissingExtraError if scikit-learn is absent or too old."""

from dgbt.errors import MissingExtraError

try:
    from sklearn.utils.validation import validate_data as _  # noqa: F401
except ImportError as error:
    raise MissingExtraError(
        "The estimators need a current scikit-learn (dgbt's `sklearn` extra): pip install --upgrade scikit-learn"
    ) from error

from dgbt.estimators.boosters import GBTClassifier, GBTRegressor

__all__ = ["GBTClassifier", "GBTRegressor"]
