"""The assignment of partitions to workers is complete, balanced and stable."""

from hypothesis import given, settings
from hypothesis import strategies as st

from dgbt.runtime.assignment import assign_partitions

ROW_COUNTS = st.lists(st.integers(0, 1000), max_size=60)
SPEEDS = st.dictionaries(st.sampled_from("abcdef"), st.floats(0.5, 8), min_size=1)


@settings(derandomize=True, deadline=None)
@given(ROW_COUNTS, SPEEDS, SPEEDS)
def test_reassignment_is_complete_and_within_one_partition_of_quota(row_counts, old_speeds, new_speeds):
    old_assignment = assign_partitions(row_counts, old_speeds, {})
    assignment = assign_partitions(row_counts, new_speeds, old_assignment)
    assert sorted(index for indices in assignment.values() for index in indices) == list(range(len(row_counts)))
    for worker, indices in assignment.items():
        quota = sum(row_counts) * new_speeds[worker] / sum(new_speeds.values())
        assert sum(row_counts[index] for index in indices) <= quota + max(row_counts, default=0) + 1e-6


def test_reassignment_moves_only_necessary_partitions():
    row_counts = [10] * 12
    three_workers = assign_partitions(row_counts, dict.fromkeys("abc", 1), {})
    two_workers = assign_partitions(row_counts, dict.fromkeys("ab", 1), three_workers)
    four_workers = assign_partitions(row_counts, dict.fromkeys("abcd", 1), three_workers)
    assert all(set(three_workers[worker]) < set(two_workers[worker]) for worker in "ab")
    assert all(set(four_workers[worker]) < set(three_workers[worker]) for worker in "abc")
    assert [len(indices) for indices in four_workers.values()] == [3] * 4
