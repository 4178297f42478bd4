import threading
import time
from contextlib import ExitStack

import pytest

from reticent._threads import begun, mapped


def test_results_keep_their_order_and_work_stays_a_few_items_ahead():
    seen = []

    def work(item):
        seen.append(item)
        time.sleep(0.002 * (item % 3))
        return item * item

    for item, square in enumerate(mapped(work, range(50), 3)):
        assert square == item * item
        assert len(seen) <= item + 7
    assert sorted(seen) == list(range(50))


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


@pytest.mark.parametrize("delay", [0, 0.05])
def test_ctrl_c_as_a_thread_starts_leaves_no_work_running(monkeypatch, delay):
    steps, start = [], threading.Thread.start

    def interrupted(thread):
        start(late := threading.Timer(delay, thread.run))
        steps.append(late)
        time.sleep(0.01)
        raise KeyboardInterrupt

    monkeypatch.setattr(threading.Thread, "start", interrupted)
    with pytest.raises(KeyboardInterrupt), ExitStack() as stack:
        begun(lambda: (time.sleep(0.05), steps.append("done")), stack)
    at_the_end = list(steps)
    steps[0].join()
    assert steps == at_the_end
