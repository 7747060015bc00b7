"""Share tasks between the calling thread and a pool.

Kernels are serial and release the GIL. Numba's own threading layer kills forked children, and `concurrent.futures`
refuses work once the main thread has ended, so the pool is a queue and daemon threads.
"""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from functools import partial
from queue import SimpleQueue
from threading import Event, Thread
from typing import Generic, TypeVar

Task = TypeVar("Task")
Result = TypeVar("Result")

THREADS_VARIABLE = "GUMBELMAX_NUM_THREADS"
_MAX_THREADS = 256

# In nanoseconds. Waking a thread takes some tens of microseconds.
_least_share = ContextVar("least_share", default=75_000)


class _Pool:
    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self.jobs: SimpleQueue[Callable[[], None]] = SimpleQueue()
        self.workers = 0

    def invite(self, job: Callable[[], None], copies: int, workers: int) -> None:
        """Offer a job to the workers. It may never run, so the caller must be ready to do the work itself."""
        with suppress(RuntimeError):  # no more threads to be had
            while self.workers < workers:
                Thread(target=self._serve, name="gumbelmax", daemon=True).start()
                self.workers += 1
        for _ in range(min(copies, self.workers)):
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
    """The threads worth waking for a job of about this length."""
    worthwhile = int(nanoseconds / _least_share.get())
    return 1 if worthwhile < 2 else min(worthwhile, thread_count())


@contextmanager
def beside_busy_threads() -> Iterator[None]:
    """Between a model's steps torch's threads spin on the other cores, and a helper slows any job under 4 ms."""
    token = _least_share.set(2_000_000)
    try:
        yield
    finally:
        _least_share.reset(token)


def run_all(work: Callable[[Task], Result], tasks: Sequence[Task], threads: int) -> list[Result]:
    """Return `work(task)` for each task. Threads take the next task when free, so a late one delays nothing."""
    if threads == 1 or len(tasks) == 1:
        return [work(task) for task in tasks]
    results: dict[int, Result] = {}
    # An invitation may outlive this call in the queue, so helpers reach the data only through these two.
    waiting = [(index, partial(work, task)) for index, task in enumerate(tasks)][::-1]
    finished: SimpleQueue[BaseException | None] = SimpleQueue()

    def take() -> tuple[int, Callable[[], Result]] | None:
        try:
            return waiting.pop()
        except IndexError:
            return None

    def help_out() -> None:
        while taken := take():
            try:
                results[taken[0]] = taken[1]()
                finished.put(None)
            except BaseException as error:
                finished.put(error)

    helpers = min(threads, len(tasks)) - 1
    _pool.invite(help_out, helpers, helpers)
    left_to_helpers = len(tasks)
    try:
        while taken := take():
            results[taken[0]] = taken[1]()
            left_to_helpers -= 1
    finally:
        waiting.clear()  # after an error or an interrupt, the helpers stop too
    for _ in range(left_to_helpers):
        if error := finished.get():
            raise error
    return [results.pop(index) for index in range(len(tasks))]


class _Job(Generic[Result]):
    """A call that is made once, by the first thread to get to it."""

    def __init__(self, call: Callable[[], Result]) -> None:
        self.unclaimed, self.done = [call], Event()
        self.error: BaseException | None = None

    def run(self) -> None:
        try:
            call = self.unclaimed.pop()
        except IndexError:
            return
        try:
            self.value = call()
        except BaseException as error:
            self.error = error
        self.done.set()

    def result(self) -> Result:
        self.run()
        self.done.wait()
        if self.error:
            raise self.error
        return vars(self).pop("value")  # the job may linger in the queue

    def cancel(self) -> None:
        try:
            self.unclaimed.pop()
        except IndexError:
            self.done.wait()


def run_ahead(calls: Iterable[Callable[[], Result]]) -> Iterator[Result]:
    """Yield the calls' results in order, while threads work a few calls ahead."""
    threads = thread_count()
    jobs: deque[_Job[Result]] = deque()
    try:
        for call in calls:
            jobs.append(_Job(call))
            if threads > 1 and len(jobs) > 1:  # a lone call is not worth waking a thread for
                _pool.invite(jobs[-1].run, 1, threads)
            if threads == 1 or len(jobs) > threads + 1:
                yield jobs.popleft().result()
        while jobs:
            yield jobs.popleft().result()
    finally:
        for job in jobs:
            job.cancel()
