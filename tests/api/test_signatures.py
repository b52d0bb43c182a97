"""The public functions and methods can be introspected, as Dask, joblib and `unittest.mock` do."""

import inspect

import pytest

import dgbt
from dgbt.api.prepared_dataset import PreparedDataset

PUBLIC_OBJECTS = {name: getattr(dgbt, name) for name in dgbt._MODULE_BY_EXPORT} | {"PreparedDataset": PreparedDataset}


@pytest.mark.parametrize("public_object", PUBLIC_OBJECTS.values(), ids=PUBLIC_OBJECTS)
def test_signature_is_available(public_object):
    inspect.signature(public_object)
    if inspect.isclass(public_object):
        for _, method in inspect.getmembers(public_object, inspect.isfunction):
            inspect.signature(method)
