import threading
import time

import pytest

from reticent._threads import mapped


def test_results_keep_their_order_and_work_stays_a_few_items_ahead():
    begun = []

    def work(item):
        begun.append(item)
        time.sleep(0.002 * (item % 3))
        return item * item

    for item, square in enumerate(mapped(work, range(50), 3)):
        assert square == item * item
        assert len(begun) <= item + 7
    assert sorted(begun) == list(range(50))


def test_an_error_is_raised_once_the_other_threads_are_idle():
    busy = set()

    def work(item):
        busy.add(me := threading.get_ident())
        time.sleep(0.01)
        busy.remove(me)
        return 1 / (item - 4)

    with pytest.raises(ZeroDivisionError):
        list(mapped(work, range(50), 3))
    assert not busy
