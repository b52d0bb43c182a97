"""The exceptions that dgbt raises for problems that a user can fix. Each message says what is wrong and what to do."""

import difflib
from collections.abc import Iterable


class Error(Exception):
    """The base class of all of dgbt's exceptions, also available as `dgbt.Error`.

    The command line prints the message of such an exception without a traceback.
    """


class OptionError(Error, ValueError):
    """An option is unknown, has an invalid value, or conflicts with another option or with a checkpoint.

    It is raised before any data is read, unless the problem depends on the data.
    """


class DataError(Error, ValueError):
    """A path, file, column or value of the input data cannot be used."""


class ModelError(Error, ValueError):
    """A model or checkpoint file cannot be read, or the model does not support the requested operation."""


class ResourceError(Error):
    """There is too little memory or disk space, or an output cannot be written."""


class ClusterError(Error):
    """The Dask cluster is unreachable, has no usable workers, or fails repeatedly."""


class MissingExtraError(Error, ImportError):
    """An optional dependency is not installed. The message gives the command that installs it."""


class GateError(Error):
    """A job's new model failed the quality gate, so the live model is unchanged.

    `dgbt run` exits with status 3.
    """


class JobBusyError(Error):
    """Another run holds the lock on the job's output directory.

    The command line exits with status 4.
    """


def suggest_name(unknown_name: str, valid_names: Iterable[str]) -> str:
    """Return a sentence that suggests the most similar of `valid_names`, with a leading space, or "" if none is."""
    name_by_casefold = {name.casefold(): name for name in valid_names}
    matches = difflib.get_close_matches(unknown_name.casefold(), name_by_casefold, n=1)
    return f" Did you mean {name_by_casefold[matches[0]]!r}?" if matches else ""
