"""Tests of `map_in_threads`, on which `LocalExecutor` and remote file operations run."""

import threading

import pytest

from dgbt.utils.thread_pool import map_in_threads


@pytest.mark.parametrize("n_threads", [1, 4])
def test_results_are_in_item_order_and_threads_are_joined(n_threads):
    original_threads = set(threading.enumerate())
    assert map_in_threads(str, range(100), n_threads) == list(map(str, range(100)))
    assert map_in_threads(str, [], n_threads) == []
    assert set(threading.enumerate()) <= original_threads


def test_error_of_first_item_is_raised_even_if_it_fails_last():
    second_failed = threading.Event()

    def raise_error(index):
        if index == 0:
            assert second_failed.wait(60)
        second_failed.set()
        raise ValueError(f"item {index}") from KeyError(index)

    with pytest.raises(ValueError, match="item 0") as raised:
        map_in_threads(raise_error, range(2), 2)
    assert raised.value.__cause__.args == (0,)
