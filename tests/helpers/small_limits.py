"""Lowers the memory limits, so that small tables take the code paths of large ones."""

from dgbt.shard.memory import MemoryBudget


def shrink_limits(patch, max_block_rows, spill=True, minimize_histogram_cache=True):
    """Use blocks of at most `max_block_rows`, all on disk if `spill`, and optionally the minimum histogram cache."""
    patch.setattr(MemoryBudget, "get_max_block_rows", lambda *_: max_block_rows)
    if spill:
        patch.setattr(MemoryBudget, "block_bytes", 0)
    if minimize_histogram_cache:
        patch.setattr(MemoryBudget, "histogram_bytes", 0)
