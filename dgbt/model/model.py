"""`Model`, the user's interface to a trained model, and `load`.

Pickles refer to this module's path. `dgbt.explain` and `dgbt.export` are in higher layers and are slow to import, so
the methods that need them import them.
"""

from __future__ import annotations  # so that `inspect.signature` does not evaluate `pd`, which is imported lazily

from collections.abc import Mapping, Sequence
from itertools import product
from typing import TYPE_CHECKING, Any

from dgbt.data.schema import ColumnArray
from dgbt.errors import ModelError
from dgbt.model.core import ModelCore
from dgbt.model.loading import read_model
from dgbt.model.serialization import model_to_bytes
from dgbt.utils.arrays import Array
from dgbt.utils.filesystem import StorageOptions, Url, write_atomically

if TYPE_CHECKING:
    import pandas as pd

_MIN_SHAP_ROWS_PER_THREAD = 128  # fewer than for predictions, because a row's SHAP values take much longer


class Model(ModelCore):
    """A trained ensemble of gradient boosted trees.

    `dgbt.train` and `dgbt.load` return one; do not call the constructor. A model needs no cluster, and can be pickled.

    The methods that take data match its columns by name, so the columns may be in any order and among others. The
    result has the type of the data: a pandas frame gives a pandas result with the same index, a Dask frame gives a
    lazy result with the same index and partitions, and Arrow data or Parquet paths give a NumPy array.

    Attributes
    ----------
    best_round : int
        The number of rounds that predictions and explanations use by default.
    options : dict
        The training options, with defaults and automatic choices resolved.
    summary : dict
        A record of the training run: the rows that were used and dropped, how each column was treated, the files that
        were read, and notes.
    """

    @property
    def task(self) -> str:
        """The task, which is ``"classification"`` or ``"regression"``."""
        return self.schema.task

    @property
    def classes(self) -> list[Any] | None:
        """The class labels as they appear in the training data, sorted. None in regression."""
        return None if self.schema.classes is None else list(self.schema.classes)

    @property
    def feature_names(self) -> list[str]:
        """The name of each feature. Entry 3 of a vector column ``bits`` is named ``bits[3]``."""
        return [feature.name for feature in self.schema.features]

    @property
    def n_rounds(self) -> int:
        """The number of boosting rounds that the model holds, which can exceed `best_round`."""
        return len(self.all_trees) // self.n_outputs

    @property
    def history(self) -> pd.DataFrame:
        """A frame with a row for each round.

        Its columns are ``round``, ``train_<metric>``, ``test_<metric>`` if there were validation rows, and
        ``seconds``, the time since training started.
        """
        import pandas as pd

        return pd.DataFrame(self.history_records)

    @property
    def digest(self) -> str:
        """The SHA-256 hash, in hexadecimal, of everything that decides predictions.

        It does not cover options, timings, gains, row counts, unused columns or the order of the columns.
        """
        return self._get_content().compute_digest()

    def predict(self, data: Any, n_rounds: int | None = None, *, storage_options: StorageOptions = None) -> Any:
        """Predict each row's value, or its most probable class.

        Parameters
        ----------
        data : pandas or Dask frame, Arrow data, or Parquet path or URL
            The rows to score. They must have every feature column, and the offset column if the model has one.
        n_rounds : int, optional
            The number of rounds to use, from 0 to the model's `n_rounds`. The default is `best_round`.
        storage_options : dict, optional
            Options for fsspec, such as credentials, if `data` is a URL.

        Returns
        -------
        Series or ndarray
            A value or a class label for each row.

        Raises
        ------
        dgbt.errors.DataError
            If a column is absent or has an incompatible type.
        dgbt.errors.OptionError
            If `n_rounds` is out of range.
        """
        classes = self.schema.classes
        compute = self._compute_predictions if classes is None else self._compute_class_indices
        return self._run_prediction(data, compute, n_rounds, storage_options, "prediction", labels=classes)

    def predict_proba(self, data: Any, n_rounds: int | None = None, *, storage_options: StorageOptions = None) -> Any:
        """Predict each row's class probabilities.

        Parameters
        ----------
        data, n_rounds, storage_options
            As in `predict`.

        Returns
        -------
        DataFrame or ndarray
            A row for each row of `data`, and a column for each of `classes`.

        Raises
        ------
        dgbt.errors.ModelError
            If this is a regression model. See `predict` for the other errors.
        """
        classes = self.classes
        if classes is None:
            raise ModelError(f"A regression model of {self.schema.target!r} has no probabilities. Use predict().")
        return self._run_prediction(data, self._compute_predictions, n_rounds, storage_options, classes)

    def predict_raw(self, data: Any, n_rounds: int | None = None, *, storage_options: StorageOptions = None) -> Any:
        """Predict each row's raw score, on the scale of the link function, including its offset.

        Parameters
        ----------
        data, n_rounds, storage_options
            As in `predict`, which also lists the errors.

        Returns
        -------
        Series, DataFrame or ndarray
            One score for each row, or with three or more classes a column for each class.
        """
        result_names = self._get_output_classes() or "raw"
        return self._run_prediction(data, self.compute_raw_scores, n_rounds, storage_options, result_names)

    def shap_values(self, data: Any, n_rounds: int | None = None, *, storage_options: StorageOptions = None) -> Any:
        """Compute exact path-dependent TreeSHAP values, which sum to each row's raw score.

        A surrogate split is credited to its node's primary feature. A derived feature is credited to the columns that
        it comes from, so each column of a pair gets half the value of the pair's target statistic.

        Parameters
        ----------
        data, n_rounds, storage_options
            As in `predict`, which also lists the errors.

        Returns
        -------
        DataFrame or ndarray
            A column for each of `feature_names`, and then ``base_value``: the mean raw score plus the row's offset.
            With three or more classes, each class has such a block of columns, named ``(class, feature)``.
        """
        from dgbt.explain.shap import get_shap_names

        result_names: list[Any] = get_shap_names(self.schema)
        if output_classes := self._get_output_classes():
            result_names = list(product(output_classes, result_names))
        return self._run_prediction(
            data,
            self._compute_shap_matrix,
            n_rounds,
            storage_options,
            result_names,
            min_rows_per_thread=_MIN_SHAP_ROWS_PER_THREAD,
        )

    def importance(self, kind: str = "gain") -> pd.Series:
        """Measure how much the trees up to `best_round` use each feature. Surrogate splits are not counted.

        Parameters
        ----------
        kind : {"gain", "split", "influence"}
            The total gain of the feature's splits, their number, or Friedman's relative influence: the square root of
            the total gain, averaged over the classes and scaled to a maximum of 100.

        Returns
        -------
        Series
            The importances in descending order, indexed by feature name.

        Raises
        ------
        dgbt.errors.OptionError
            If `kind` is unknown.
        """
        import pandas as pd

        from dgbt.explain.importance import compute_importance

        values = compute_importance(self.get_predictor().ensemble, self.pipeline, self.n_outputs, kind)
        importances = pd.Series(values, pd.Index(self.feature_names, name="feature"), name=kind)
        return importances.sort_values(ascending=False, kind="stable")

    def partial_dependence(
        self, features: str | Sequence[str], *, grid: Mapping[str, Any] | None = None, max_points: int = 100
    ) -> pd.DataFrame:
        """Compute the mean raw score, without the offset, at each value of one feature or each pair of values of two.

        No data is needed: a split on any other feature averages its children by their training rows.

        Parameters
        ----------
        features : str or sequence of str
            One or two of `feature_names`.
        grid : mapping, optional
            The values to evaluate, by feature name, with None for a missing value. For a feature that it omits, the
            values come from the feature's splits.
        max_points : int, default 100
            The maximum number of values of a feature that `grid` omits.

        Returns
        -------
        DataFrame
            A column for each of `features`, and then ``partial_dependence``, or with three or more classes a column
            for each class.

        Raises
        ------
        dgbt.errors.OptionError
            If an argument is invalid, or if the trees read one of `features` through target statistics.
        """
        from dgbt.explain.partial_dependence import compute_partial_dependence

        names = [features] if isinstance(features, str) else list(features)
        frame, scores = compute_partial_dependence(self.get_predictor(), self.baseline, names, grid or {}, max_points)
        score_names = self._get_output_classes() or ["partial_dependence"]
        for name, values in zip(score_names, scores, strict=True):
            frame.insert(frame.shape[1], name, values, allow_duplicates=True)
        return frame

    def trees(self) -> pd.DataFrame:
        """List the nodes of all trees, including those after `best_round`.

        Returns
        -------
        DataFrame
            A row for each node, with the columns ``tree``, ``round``, ``class`` (with three or more classes),
            ``node``, ``parent``, ``depth``, ``levels``, ``feature``, ``threshold``, ``first_child``,
            ``missing_child``, ``surrogates``, ``n_rows``, ``gain`` and ``value``.
        """
        from dgbt.explain.tree_dataframe import build_tree_dataframe

        ensemble = self.get_predictor(self.n_rounds).ensemble
        return build_tree_dataframe(self.pipeline.output_schema, ensemble, self.n_outputs)

    def describe(self) -> str:
        """Summarize the model's training rows, options, metrics, top features and notes.

        Returns
        -------
        str
            Formatted text, which an interactive prompt or a notebook displays without quotes.
        """
        from dgbt.explain.description import describe_model

        return describe_model(self)

    def export(self, url: Url, format: str, *, storage_options: StorageOptions = None) -> None:
        """Write the rounds up to `best_round` in the format of another tool.

        Parameters
        ----------
        url : str or path-like
            The path or fsspec URL of the file to write.
        format : {"onnx", "pmml", "lightgbm"}
            The format.
        storage_options : dict, optional
            Options for fsspec, such as credentials.

        Raises
        ------
        dgbt.errors.ModelError
            If the format cannot represent the model exactly, or needs a package that is not installed.
        dgbt.errors.OptionError
            If `format` is unknown.
        """
        from dgbt.export import export_model

        write_atomically(url, export_model(self, format), storage_options)

    def save(self, url: Url, *, storage_options: StorageOptions = None) -> None:
        """Write the model as a JSON file that `dgbt.load` reads.

        The write is atomic: a reader sees either the previous file or the new one.

        Parameters
        ----------
        url : str or path-like
            The path or fsspec URL of the file to write. Missing directories are created.
        storage_options : dict, optional
            Options for fsspec, such as credentials.

        Raises
        ------
        dgbt.errors.ModelError
            If the model's scores have overflowed.
        """
        write_atomically(url, model_to_bytes(self._get_content(), self.digest), storage_options)

    def compute_shap_values(
        self, columns: Sequence[ColumnArray], offset: Array | None = None, n_rounds: int | None = None
    ) -> Array:
        """Compute SHAP values of shape (outputs, features + 1, rows) from the decoded input columns.

        :meta private:
        """
        from dgbt.explain.shap import compute_shap_values

        return compute_shap_values(self.get_predictor(n_rounds), self.baseline, columns, offset)

    def _compute_shap_matrix(self, columns: Sequence[ColumnArray], offset: Array | None, n_rounds: int) -> Array:
        values = self.compute_shap_values(columns, offset, n_rounds)
        n_outputs, n_values, n_rows = values.shape
        return values.reshape(n_outputs * n_values, n_rows)

    def _get_output_classes(self) -> list[Any] | None:
        """Return the class of each output, or None if there is one output."""
        return self.classes if self.n_outputs > 1 else None

    def _repr_html_(self) -> str:
        from dgbt.explain.description import describe_model

        return describe_model(self)._repr_html_()

    def __repr__(self) -> str:
        size = f"{len(self.schema.features):,} features, {self.n_rounds:,} rounds"
        return f"<dgbt.Model: {self.task} of {self.schema.target!r}, {size}>"


def load(url: Url, *, storage_options: StorageOptions = None) -> Model:
    """Load a model that `Model.save` or a job wrote.

    The file holds no code, and it is validated before use, including its digest.

    Parameters
    ----------
    url : str or path-like
        The path or fsspec URL of a model file, or of a job's output directory, which gives the job's live model.
    storage_options : dict, optional
        Options for fsspec, such as credentials.

    Returns
    -------
    Model
        The model.

    Raises
    ------
    dgbt.errors.ModelError
        If the file is absent, unreadable or corrupt, or has a newer format version.
    """
    if isinstance(url, Model):
        raise ModelError("load() takes the path of a model file, but url is a model already.")
    return Model(**read_model(url, storage_options)._asdict())


def ensure_model(model: Model | Url, storage_options: StorageOptions) -> Model:
    """Return `model` if it is a `Model`, or else the result of `load` on it."""
    return model if isinstance(model, Model) else load(model, storage_options=storage_options)
