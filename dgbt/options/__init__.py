"""The options, each defined once for its keyword argument, flag, job file key and reference entry.

`definitions` declares the options, `resolution` turns a user's values into the frozen types of `configs`, and `parsing`
reads values from text. Importing this package loads neither Numba nor Arrow.
"""

from dgbt.options.definitions import TrainOptions
from dgbt.options.run_options import RunOptions

__all__ = ["RunOptions", "TrainOptions"]
