"""`GBTClassifier` and `GBTRegressor`, which provide `dgbt.train` through scikit-learn's interface.

Pickles contain this module's path, the two class names and the attribute names, so none of them may change.
"""

import warnings
from copy import copy
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted

from dgbt.api.train import train
from dgbt.data.schema import make_unique_name
from dgbt.errors import DataError, OptionError
from dgbt.estimators.input_validation import (
    NewColumn,
    add_columns,
    convert_target,
    convert_to_frame,
    get_column_names,
    is_dask_collection,
)
from dgbt.estimators.parameters import EstimatorParameters, check_parameter_names, complete_estimator_docstring
from dgbt.model.model import Model
from dgbt.objectives.registry import DEFAULT_LOSS_BY_TASK
from dgbt.options.presets import get_preset
from dgbt.options.validation import describe_losses_with_option
from dgbt.utils.arrays import Array


class BaseGBT(EstimatorParameters, BaseEstimator):  # type: ignore[misc]
    """The methods that the classifier and the regressor share."""

    _task: ClassVar[str]
    model_: Model

    def fit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        *,
        X_val: Any = None,
        y_val: Any = None,
        sample_weight_val: Any = None,
    ) -> Self:
        """Train a model.

        Parameters
        ----------
        X : array or DataFrame of shape (n_samples, n_features)
            The features, as a NumPy or Dask array, or a pandas, Dask or Arrow-compatible frame. A frame's columns need
            no encoding or imputation. The columns of an array are named ``x0``, ``x1`` and so on.
        y : array-like of shape (n_samples,)
            The targets. They are matched to the rows of `X` by position. If `X` is a Dask collection, `y` must be one
            with the same partitions.
        sample_weight : array-like of shape (n_samples,), optional
            The row weights.
        X_val, y_val, sample_weight_val : optional
            Validation rows in the same form. They select the best round and are used for `early_stopping`.

        Returns
        -------
        self
            The fitted estimator.

        Raises
        ------
        OptionError
            If a parameter is invalid, or conflicts with another parameter or argument.
        DataError
            If the arguments have different lengths, or hold a value that cannot be used.
        """
        if X_val is None and (y_val is not None or sample_weight_val is not None):
            raise OptionError("y_val and sample_weight_val require X_val.")
        is_weighted = sample_weight is not None or sample_weight_val is not None
        if is_weighted and self.weight is not None:
            raise OptionError(f"Pass either sample_weight or the column weight={self.weight!r}, not both.")
        options = self._get_train_options()

        frame = convert_to_frame(self, X, reset=True)
        validation_frame = None if X_val is None else convert_to_frame(self, X_val, reset=False)
        used_names = {*frame.columns, *(() if validation_frame is None else validation_frame.columns)}
        is_named_series = isinstance(getattr(y, "name", None), str) and y.ndim == 1
        target = make_unique_name(y.name if is_named_series else "y", used_names)
        weight = make_unique_name("sample_weight", used_names | {target}) if is_weighted else None

        if weight is not None:
            options["weight"] = weight
        if validation_frame is not None:
            options["valid"] = self._add_labels(validation_frame, target, y_val, weight, sample_weight_val, "_val")
        self.model_ = train(self._add_labels(frame, target, y, weight, sample_weight), target, **options)
        return self

    def predict(self, X: Any) -> Any:
        """Predict a value or class label for each row.

        Parameters
        ----------
        X : array or DataFrame of shape (n_samples, n_features)
            The features. Named columns are matched by name, and others by position.

        Returns
        -------
        numpy.ndarray of shape (n_samples,)
            The predictions. If `X` is a Dask collection, they are a lazy Dask series.

        Raises
        ------
        DataError
            If a column that the model uses is absent or has an incompatible type.
        """
        return self._call_model("predict", X)

    def set_params(self, **params: Any) -> Self:
        """Set parameters of the estimator.

        Parameters
        ----------
        **params
            The new values by name. They are validated in `fit`.

        Returns
        -------
        self
            The estimator.

        Raises
        ------
        OptionError
            If a name is unknown.
        """
        top_level_names = (name.partition("__")[0] for name in params)
        check_parameter_names(top_level_names, self.get_params(deep=False))
        super().set_params(**params)
        return self

    @property
    def feature_importances_(self) -> Array:
        """Each column's fraction of the total gain, in the order of the columns of `X`."""
        check_is_fitted(self)
        schema = self.model_.schema
        gain_by_feature = self.model_.importance()
        gain_by_column = dict.fromkeys(get_column_names(self), 0.0)
        for index, feature in enumerate(schema.features):
            name = schema.get_feature_column(index).name
            while name not in gain_by_column and "." in name:  # a struct's field counts toward the struct
                name = name.rpartition(".")[0]
            if name in gain_by_column:
                gain_by_column[name] += gain_by_feature[feature.name]
        fractions: Array = np.array(list(gain_by_column.values())) / (gain_by_feature.sum() or 1)
        return fractions

    def _get_train_options(self) -> dict[str, Any]:
        return super()._get_train_options() | {"task": self._task}

    def _validate_target(self, y: Any) -> Array:
        """Return an in-memory `y` as an array that suits the task."""
        raise NotImplementedError

    def _add_labels(
        self, frame: Any, target: str, y: Any, weight: str | None, sample_weight: Any, argument_suffix: str = ""
    ) -> Any:
        """Return `frame` with `y` in the column `target` and, unless it is None, weights in the column `weight`."""
        targets = y if is_dask_collection(frame) else self._validate_target(y)
        target_column = NewColumn(target, f"y{argument_suffix}", targets)
        if weight is None:
            return add_columns(frame, [target_column])
        if sample_weight is None:  # only the other set of rows has weights
            return add_columns(frame, [target_column]).assign(**{weight: 1.0})
        weight_column = NewColumn(weight, f"sample_weight{argument_suffix}", sample_weight)
        if not is_dask_collection(sample_weight) and not np.asarray(sample_weight).any():
            raise DataError(f"Every value of {weight_column.argument_name} is zero.")
        return add_columns(frame, [target_column, weight_column])

    def _call_model(self, method_name: str, X: Any) -> Any:
        check_is_fitted(self)
        result = getattr(self.model_, method_name)(convert_to_frame(self, X, reset=False))
        return result if is_dask_collection(result) else np.array(result)

    def _make_scoring_frame(self, X: Any, y: Any, sample_weight: Any) -> Any:
        """Return a Dask frame with the columns `prediction`, `y` and `weight`, for the rows that have a target."""
        columns = [NewColumn("y", "y", y)]
        if sample_weight is not None:
            columns.append(NewColumn("weight", "sample_weight", sample_weight))
        predictions = self.predict(X).to_frame("prediction").assign(weight=1.0)
        return add_columns(predictions, columns).dropna(subset=["y"])

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "model_")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    def __sklearn_clone__(self) -> Any:
        """Return a clone that shares the Dask client, which is a connection and cannot be copied."""
        without_client = copy(self).set_params(client=None)
        return BaseEstimator.__sklearn_clone__(without_client).set_params(client=self.client)

    def __getstate__(self) -> dict[str, Any]:
        """Return the state to pickle, in which a Dask client is replaced by its scheduler's address."""
        state = dict(super().__getstate__())
        if hasattr(self.client, "scheduler"):
            state["client"] = getattr(self.client.scheduler, "address", None)
        return state


class GBTClassifier(ClassifierMixin, BaseGBT):  # type: ignore[misc]
    """A gradient boosted trees classifier with scikit-learn's interface.

    The parameters are the options of `dgbt.train`. Where one is ``"auto"``, the preset or the data determines it.
    """

    __doc__ = complete_estimator_docstring(__doc__)
    _task = "classification"

    @property
    def classes_(self) -> Array:
        """The sorted class labels, in the order of the columns of `predict_proba`."""
        check_is_fitted(self)
        classes = self.model_.classes or []
        return np.array(classes, dtype=object if isinstance(classes[0], str | bytes) else None)

    def predict_proba(self, X: Any) -> Any:
        """Predict the probability of each class.

        Parameters
        ----------
        X : array or DataFrame of shape (n_samples, n_features)
            The features, as in `predict`.

        Returns
        -------
        numpy.ndarray of shape (n_samples, n_classes)
            A column for each of `classes_`. If `X` is a Dask collection, the result is a lazy Dask frame.
        """
        return self._call_model("predict_proba", X)

    def decision_function(self, X: Any) -> Any:
        """Compute the raw scores.

        Parameters
        ----------
        X : array or DataFrame of shape (n_samples, n_features)
            The features, as in `predict`.

        Returns
        -------
        numpy.ndarray of shape (n_samples,) or (n_samples, n_classes)
            The log odds of the second class or, with three or more classes, a column per class. If `X` is a Dask
            collection, the result is lazy.
        """
        return self._call_model("predict_raw", X)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Compute the accuracy of the predictions.

        Parameters
        ----------
        X, y, sample_weight
            The features, true labels and optional weights, as in `fit`. Dask data is not collected on the client.

        Returns
        -------
        float
            The weighted fraction of the rows whose label is predicted correctly.
        """
        if not is_dask_collection(X):
            return float(super().score(X, y, sample_weight))
        rows = self._make_scoring_frame(X, y, sample_weight)
        correct_weight = ((rows.prediction == rows.y) * rows.weight).sum()
        return float((correct_weight / rows.weight.sum()).compute())

    def _validate_target(self, y: Any) -> Array:
        labels = convert_target(y, dtype=None)
        check_classification_targets(labels)
        return labels


class GBTRegressor(RegressorMixin, BaseGBT):  # type: ignore[misc]
    """A gradient boosted trees regressor with scikit-learn's interface.

    The parameters are the options of `dgbt.train`. Where one is ``"auto"``, the preset or the data determines it.
    """

    __doc__ = complete_estimator_docstring(__doc__)
    _task = "regression"

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Compute the coefficient of determination, R², of the predictions.

        Parameters
        ----------
        X, y, sample_weight
            The features, true values and optional weights, as in `fit`. Dask data is not collected on the client.

        Returns
        -------
        float
            1 for perfect predictions, 0 for predicting the mean, and negative for worse predictions.
        """
        if not is_dask_collection(X):
            return float(super().score(X, y, sample_weight))
        rows = self._make_scoring_frame(X, y, sample_weight)
        target_mean = (rows.y * rows.weight).sum() / rows.weight.sum()
        residual_sum_of_squares = ((rows.y - rows.prediction) ** 2 * rows.weight).sum()
        total_sum_of_squares = ((rows.y - target_mean) ** 2 * rows.weight).sum()
        return float((1 - residual_sum_of_squares / total_sum_of_squares).compute())

    def _get_train_options(self) -> dict[str, Any]:
        options = super()._get_train_options()
        # scikit-learn's estimator checks set `alpha` on any regressor that has it, so it cannot be an error here.
        if self._uses_default_loss() and options.pop("alpha", None) is not None:
            message = f"alpha={self.alpha} has no effect without {describe_losses_with_option('alpha')}."
            warnings.warn(message, stacklevel=3)
        return options

    def _uses_default_loss(self) -> bool:
        if self.loss is None:
            return self.init_model is None and not get_preset(self.preset).selects_loss
        return bool(self.loss == DEFAULT_LOSS_BY_TASK[self._task])

    def _validate_target(self, y: Any) -> Array:
        return convert_target(y, dtype=np.float64)
