"""Share tasks between the calling thread and a pool.

Kernels are serial and release the GIL. Numba's own threading layer kills forked children, and `concurrent.futures`
refuses work once the main thread has ended, so the pool is a queue and daemon threads.
"""

import os
from collections.abc import Callable, Sequence
from contextlib import suppress
from queue import SimpleQueue
from threading import Thread
from typing import Any, TypeVar

Task = TypeVar("Task")
Result = TypeVar("Result")

THREADS_VARIABLE = "GUMBELMAX_NUM_THREADS"
_MAX_THREADS = 256


class _Pool:
    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self.jobs: SimpleQueue[Callable[[], None]] = SimpleQueue()
        self.workers = 0

    def invite(self, job: Callable[[], None], helpers: int) -> None:
        with suppress(RuntimeError):  # no more threads to be had
            while self.workers < helpers:
                Thread(target=self._serve, name="gumbelmax", daemon=True).start()
                self.workers += 1
        for _ in range(min(helpers, self.workers)):
            self.jobs.put(job)

    def _serve(self) -> None:
        while True:
            self.jobs.get()()


_pool = _Pool()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_pool.reset)  # a child has none of its parent's threads


def thread_count() -> int:
    """The threads that one call may use: the environment's setting, or the CPUs that this process may run on."""
    setting = os.environ.get(THREADS_VARIABLE, "").strip()
    if not setting:
        return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    if not setting.isdecimal() or int(setting) < 1:
        raise ValueError(f"{THREADS_VARIABLE} is {setting!r}; set it to a whole number of at least 1, or unset it")
    return min(int(setting), _MAX_THREADS)


def threads_for(nanoseconds: float) -> int:
    """The threads worth waking for a job of about this length. Waking one takes some tens of microseconds."""
    worthwhile = int(nanoseconds / 75_000)
    return 1 if worthwhile < 2 else min(worthwhile, thread_count())


def run_all(work: Callable[[Task], Result], tasks: Sequence[Task], threads: int) -> list[Result]:
    """Return `work(task)` for each task. Threads take the next task when free, so a late one delays nothing."""
    if threads == 1 or len(tasks) == 1:
        return [work(task) for task in tasks]
    results: list[Any] = [None] * len(tasks)
    waiting = list(range(len(tasks) - 1, -1, -1))
    finished: SimpleQueue[BaseException | None] = SimpleQueue()

    def take() -> int | None:
        try:
            return waiting.pop()
        except IndexError:
            return None

    def help_out() -> None:
        while (index := take()) is not None:
            try:
                results[index] = work(tasks[index])
                finished.put(None)
            except BaseException as error:
                finished.put(error)

    _pool.invite(help_out, min(threads, len(tasks)) - 1)
    left_to_helpers = len(tasks)
    try:
        while (index := take()) is not None:
            results[index] = work(tasks[index])
            left_to_helpers -= 1
    finally:
        waiting.clear()  # after an error or an interrupt, the helpers stop too
    for _ in range(left_to_helpers):
        if error := finished.get():
            raise error
    return results
