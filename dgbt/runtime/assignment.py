"""The assignment of partitions to workers."""

import heapq
from collections.abc import Mapping, Sequence


def assign_partitions[Worker: tuple[str, ...]](
    row_counts: Sequence[int], speeds: Mapping[Worker, float], current_assignment: Mapping[Worker, Sequence[int]]
) -> dict[Worker, list[int]]:
    """Assign each partition to one worker, so that the workers' row counts are proportional to their speeds.

    Parameters
    ----------
    row_counts
        The number of rows in each partition.
    speeds
        The relative speed of each available worker.
    current_assignment
        The partition indices that each worker holds now. A moved partition must be binned again, so a partition
        stays on its worker unless that worker is over its quota.

    Returns
    -------
    dict
        The sorted partition indices of each worker in `speeds`.
    """
    rows_per_speed = sum(row_counts) / sum(speeds.values())
    assignment = {}
    surplus_heap: list[tuple[float, Worker]] = []
    for worker, speed in speeds.items():
        quota = speed * rows_per_speed
        assignment[worker] = _trim_to_quota(current_assignment.get(worker, ()), row_counts, quota)
        surplus = sum(row_counts[index] for index in assignment[worker]) - quota
        heapq.heappush(surplus_heap, (surplus, worker))

    # The largest unassigned partition goes to the worker that is furthest below its quota.
    unassigned = set(range(len(row_counts))).difference(*assignment.values())
    for index in sorted(unassigned, key=lambda index: (-row_counts[index], index)):
        surplus, worker = surplus_heap[0]
        assignment[worker].append(index)
        heapq.heapreplace(surplus_heap, (surplus + row_counts[index], worker))
    return {worker: sorted(indices) for worker, indices in assignment.items()}


def _trim_to_quota(indices: Sequence[int], row_counts: Sequence[int], quota: float) -> list[int]:
    """Return `indices` without the partitions, largest first, whose removal brings the row count closer to `quota`."""
    surplus = sum(row_counts[index] for index in indices) - quota
    retained = []
    for index in sorted(indices, key=lambda index: -row_counts[index]):
        if 2 * surplus > row_counts[index]:
            surplus -= row_counts[index]
        else:
            retained.append(index)
    return retained
