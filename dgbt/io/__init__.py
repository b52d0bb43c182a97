"""Data sources, which are opened as a `Dataset` of Arrow batches, and the writer of prediction output.

Start with `dataset` for the interface and `sources` for the list of sources.
"""
