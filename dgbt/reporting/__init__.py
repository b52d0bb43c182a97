"""`dgbt.report`: a model as one self-contained HTML page."""

from typing import Any

from dgbt.errors import OptionError
from dgbt.model.model import Model, load
from dgbt.options import RunOptions
from dgbt.reporting.evaluation import evaluate_for_report
from dgbt.reporting.render import render_page
from dgbt.utils.filesystem import Url, check_writable, write_atomically


def report(model: Model | Url, data: Any = None, *, out: Url, **options: Any) -> None:
    """Write an HTML page that describes a model and, optionally, its performance on labeled data.

    The page shows the learning curves, feature importance, partial dependence, the top of the first tree, and how each
    column was treated. It contains no script, makes no network request, and holds no rows of the data.

    Parameters
    ----------
    model : Model, str or path
        A model, or the path or URL of anything that `dgbt.load` reads.
    data : frame, Arrow data, path or list of paths, optional
        Labeled data of any size, as for `dgbt.evaluate`. It is read twice. With it, the page also shows each metric
        with its standard error, and charts of the residuals or the ROC, gains, lift and calibration charts and the
        confusion matrix.
    out : str or path
        The path or fsspec URL of the page. An existing file is replaced atomically, and is unchanged after an error.
    **options
        The options for reading and running, such as `filters`, `storage_options`, `workers`, `client` and `progress`.

    Raises
    ------
    OptionError
        If an option is unknown or invalid, or `filters` is given without `data`.
    ModelError
        If `model` is not a model or a readable model file.
    DataError
        If the data lacks a required column, has an invalid value, or has no row with a target.
    ResourceError
        If `out` cannot be written. That is checked before the data is read.
    """
    run_options = RunOptions.parse(options)
    if data is None and run_options.filters is not None:
        raise OptionError("Option filters selects rows of the data, but data=None. Pass data, or omit filters.")
    if not isinstance(model, Model):
        model = load(model, storage_options=run_options.storage_options)
    check_writable(out, run_options.storage_options)
    evaluation = None if data is None else evaluate_for_report(model, data, run_options)
    write_atomically(out, render_page(model, evaluation).encode(), run_options.storage_options)
