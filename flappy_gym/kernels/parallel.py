"""Splits large batches of images over several threads."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from flappy_gym.resources import get_cpu_count

BYTES_PER_THREAD = 8 * 2**20  # below this, starting a thread costs more than it saves
MAX_THREADS = 8  # above this, memory bandwidth is the limit


def parallel_apply(worker_fn: Callable[..., None], out: np.ndarray, *inputs: np.ndarray) -> np.ndarray:
    """Call `worker_fn(out, *inputs)`, where each array has a row per env, on several threads if `out` is large.

    No thread outlives the call, so the process can fork at any time.
    """
    count = out.nbytes // BYTES_PER_THREAD
    if count < 2 or (count := min(count, len(out), get_cpu_count(), MAX_THREADS)) < 2:
        worker_fn(out, *inputs)
        return out
    first_chunk, *other_chunks = zip(*(np.array_split(rows, count) for rows in (out, *inputs)), strict=True)
    with ThreadPoolExecutor(len(other_chunks)) as pool:
        futures = [pool.submit(worker_fn, *chunk) for chunk in other_chunks]
        worker_fn(*first_chunk)
    for future in futures:
        future.result()
    return out
