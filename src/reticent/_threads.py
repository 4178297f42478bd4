"""Work on other threads. Python's own pools refuse work once the main thread has ended."""

import signal
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future, wait
from contextlib import ExitStack, contextmanager
from functools import partial
from queue import SimpleQueue
from threading import Thread, current_thread, main_thread
from typing import TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")


def begun(work: Callable[[], Result], stack: ExitStack) -> Future[Result]:
    """Leaving the stack waits for the work, or keeps it from starting, wherever Ctrl-C comes."""
    future = Future[Result]()
    stack.callback(lambda: None if future.cancel() else wait([future]))
    Thread(target=_settle, args=(future, work)).start()
    return future


def mapped(
    work: Callable[[Item], Result], items: Iterable[Item], threads: int
) -> Generator[Result, None, None]:
    """In order, and only a few items ahead, lest results heap up. Finish it, or close it."""
    if threads <= 1:
        yield from map(work, items)
        return
    jobs, ahead = SimpleQueue[Callable[[], None] | None](), deque[Future[Result]]()

    def serve() -> None:
        while job := jobs.get():
            job()

    with ExitStack() as stack:
        try:
            for _ in range(threads):
                begun(serve, stack)
            for item in items:
                ahead.append(Future())
                jobs.put(partial(_settle, ahead[-1], partial(work, item)))
                if len(ahead) > 2 * threads:
                    yield ahead.popleft().result()
            yield from (future.result() for future in ahead)
        finally:
            for _ in range(threads):
                jobs.put(None)


@contextmanager
def on_ctrl_c(handler: Callable[..., None]) -> Iterator[None]:
    """Only the main thread can have one, and a program that set its own keeps it."""
    ours = (
        current_thread() is main_thread()
        and signal.getsignal(signal.SIGINT) is signal.default_int_handler
    )
    if ours:
        signal.signal(signal.SIGINT, handler)
    try:
        yield
    finally:
        if ours:
            signal.signal(signal.SIGINT, signal.default_int_handler)


def _settle(future: Future[Result], work: Callable[[], Result]) -> None:
    if not future.set_running_or_notify_cancel():
        return
    try:
        future.set_result(work())
    except BaseException as error:
        future.set_exception(error)
