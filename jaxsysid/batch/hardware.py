"""How a batch is spread over cores, devices and processes."""

import contextlib
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple, TypeVar

import jax
import numpy as np
from jax.experimental import multihost_utils
from jax.sharding import Mesh

from jaxsysid._control import carrying, cores
from jaxsysid._linalg import one_blas_thread

T = TypeVar("T")

CPU_MEMORY = 2e9  # bytes
MOST_TURNS = 32
MOST_WIDTH = 16_384  # members: past this a GPU gains nothing, and progress is lost in larger steps


class Layout(NamedTuple):
    """One call takes `turns` in a row. In each, every device fits `width` members together."""

    turns: int
    width: int
    chunk: int  # how many members a call is given, which may leave turns unused
    threads: int  # calls at a time


class Hardware:
    def __init__(self, devices: Sequence[Any] | None, memory: float | None) -> None:
        if devices is None:
            chosen = jax.config.jax_default_device  # type: ignore[attr-defined]
            devices = [chosen] if isinstance(chosen, jax.Device) else jax.devices(chosen)
        if not (isinstance(devices, Sequence) and devices and isinstance(devices[0], jax.Device)):
            raise TypeError(f"devices must be a list such as jax.devices(), not {devices!r}.")
        if not (memory is None or (isinstance(memory, int | float) and 0 < memory < math.inf)):
            raise ValueError(f"memory must be a number of bytes, such as 2e9, not {memory!r}.")
        self.mesh = Mesh(np.array(devices), ("members",))
        self.cpu = devices[0].platform == "cpu"
        self.shared = self.mesh.is_multi_process
        self.leads = devices[0].process_index == jax.process_index()  # it alone writes and reports
        local = self.mesh.local_devices
        # CPU devices share one memory, and each GPU has its own.
        self.memory = (
            (memory or CPU_MEMORY) / len(local)
            if self.cpu
            else memory or local[0].memory_stats()["bytes_limit"] / 2
        )
        # A second thread keeps a GPU busy while the first stacks data and fetches results.
        threads = max(cores() // len(local), 1) if self.cpu else 2
        self.threads = 1 if self.shared else threads

    def layout(self, count: int, footprint: int, cpu_width: int) -> Layout:
        """For `count` members that each hold so many numbers. A CPU vectorises `cpu_width`."""
        room = int(self.memory / (footprint * jax.numpy.result_type(float).itemsize))
        threads = int(np.clip(room, 1, self.threads))
        room, each = max(room // threads, 1), math.ceil(count / self.mesh.size)
        widest = np.clip(cpu_width if self.cpu else MOST_WIDTH, 1, room)
        lanes = threads if self.cpu else 1
        needed = lanes * math.ceil(each / widest / lanes)
        width = math.ceil(each / needed)
        # Turns share their working memory, which a CPU is slow to hand out afresh.
        most = int(np.clip(2 * (room // width - 1), 1, MOST_TURNS)) if self.cpu else 1
        used = math.ceil(needed / lanes / math.ceil(needed / lanes / most))
        if lanes > 1 and widest > 1:  # wide turns are long enough to share out one by one
            used = 1
        elif threads > 1 and needed < 4 * lanes * most:  # so that the threads end together
            used = max(used // 4, 1)
        # With fixed turns, batches of any size share one program.
        return Layout(most if widest == 1 else used, width, used * width * self.mesh.size, threads)

    @contextlib.contextmanager
    def running(
        self, job: Callable[[Any], T], work: Iterable, threads: int
    ) -> Iterator[Iterator[T]]:
        """The results of a job for each piece of work, in order. Leaving cancels the rest."""
        pool = ThreadPoolExecutor(threads)
        with one_blas_thread():
            try:
                yield pool.map(carrying(job, self.mesh.local_devices[0]), work)
            finally:
                pool.shutdown(cancel_futures=True)

    def agree(self, digest: Callable[[], str], otherwise: str) -> None:
        """Raise in every process unless all have the same digest. They would hang, or mix data."""
        if self.shared:
            everyone = multihost_utils.process_allgather(np.frombuffer(digest().encode(), np.uint8))
            if np.any(everyone != everyone[0]):
                raise ValueError(otherwise)
