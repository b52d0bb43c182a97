"""Trees, prediction and the model file. Nothing here needs Dask."""
