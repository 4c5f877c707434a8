"""Work on many files at once, in order and in bounded memory."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from itertools import batched, chain

# Beyond this many, threads queue for the interpreter, and each holds a decoded photo.
MOST_THREADS = 16


def map_in_threads[Item, Result](
    work: Callable[[Item], Result], items: Iterable[Item], remote: bool = False
) -> Iterator[Result]:
    """Like `map`, a little ahead of its consumer. `remote` work mostly waits, so it gets the most threads."""
    threads = MOST_THREADS if remote else min(os.cpu_count() or 1, MOST_THREADS)
    pending: deque[Future[Result]] = deque()
    pool = ThreadPoolExecutor(threads)
    try:
        for item in items:
            pending.append(pool.submit(work, item))
            if len(pending) > 4 * threads:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)


def map_in_batches[Item, Result](
    work: Callable[[list[Item]], Iterable[Result]], items: Iterable[Item], size: int
) -> Iterator[Result]:
    """For work on small arrays, which holds the interpreter's lock unless many are handled in one call."""
    return chain.from_iterable(map_in_threads(lambda batch: list(work(list(batch))), batched(items, size)))


@contextmanager
def one_thread_per_call() -> Iterator[None]:
    """While our threads fill the cores, those of OpenCV and BLAS would only spin, waiting for each other."""
    import cv2
    from threadpoolctl import threadpool_limits

    # Freeing one large block teaches glibc to keep freed memory. Otherwise it hands each image's few
    # megabytes back to the system, and faulting them in again takes a fifth of the time.
    bytes(16 << 20)
    before = cv2.getNumThreads()
    cv2.setNumThreads(1)
    try:
        with threadpool_limits(1, "blas"):
            yield
    finally:
        cv2.setNumThreads(before)
