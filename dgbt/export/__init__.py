"""Exporters to other tools' model formats. An export either reproduces the model exactly or is rejected.

Each format is a module with the format's name and a function `serialize_model(model) -> bytes`. The module is imported
on first use, because it may need an optional dependency.
"""

from importlib import import_module

from dgbt.errors import ModelError, OptionError, suggest_name
from dgbt.export.common import UnsupportedExportError
from dgbt.model.model import Model

FORMATS = ("onnx", "pmml", "lightgbm")


def export_model(model: Model, format: str) -> bytes:
    """Return the content of a file that holds the rounds of `model` up to `best_round`.

    Raises
    ------
    OptionError
        If `format` is not in `FORMATS`.
    ModelError
        If the format cannot represent the model exactly, or needs a package that is not installed.
    """
    if format not in FORMATS:
        raise OptionError(f"format={format!r} is not one of {', '.join(FORMATS)}.{suggest_name(str(format), FORMATS)}")
    try:
        exporter = import_module(f"dgbt.export.{format}")
        content: bytes = exporter.serialize_model(model)
    except UnsupportedExportError as reason:
        raise ModelError(f"The {format} format cannot represent this model exactly: {reason}.") from None
    except ModuleNotFoundError as error:
        raise ModelError(
            f"Exporting to {format} needs {error.name} (dgbt's `{format}` extra): pip install {format}"
        ) from error
    return content
