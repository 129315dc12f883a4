"""What the benchmark commands share."""

import multiprocessing
import os
import pickle
import platform
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import jax
import numpy as np
from rich import box
from rich.console import Console
from rich.table import Table

RESULTS = Path(__file__).parent / "results"


def use_one_core():
    """Pin every thread, present and future. Only Linux allows it."""
    if hasattr(os, "sched_setaffinity"):
        core = min(os.sched_getaffinity(0))
        for thread in os.listdir("/proc/self/task"):
            os.sched_setaffinity(int(thread), {core})


def timed(function, *args, **kwargs):
    start = time.perf_counter()
    result = jax.block_until_ready(function(*args, **kwargs))
    return result, time.perf_counter() - start


def fresh(function, *arguments):
    """In a new process, so that it starts cold and has its own peak of memory."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def command(folder, *words):
    """The seconds of one whole `jaxsysid` process, which works and caches in `folder`."""
    line = [Path(sys.executable).with_name("jaxsysid"), *words]
    own = os.environ | {"JAX_COMPILATION_CACHE_DIR": f"{folder}/cache"}
    return timed(subprocess.run, line, cwd=folder, env=own, check=True, capture_output=True)[1]


def rmse(a, b):
    return float(np.sqrt(np.mean((np.asarray(a) - b) ** 2)))


def report(name, header, rows):
    """Print a Markdown table, and keep it in the results folder."""
    table = Table(*header, box=box.MARKDOWN)
    for row in rows:
        table.add_row(*(f"{cell:.3f}" if isinstance(cell, float) else str(cell) for cell in row))
    console = Console(record=True, width=200, markup=False, highlight=False)
    console.print(table)
    device = jax.devices()[0].device_kind
    console.print(f"jax {jax.__version__}, Python {platform.python_version()}, {device}")
    RESULTS.mkdir(exist_ok=True)
    console.save_text(RESULTS / f"{name}.md")


def run_peer(python, jobs, script="peer.py"):
    """Fit `jobs` with a peer, which needs old libraries and so an interpreter of its own."""
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder) / "jobs"
        file.write_bytes(pickle.dumps(jobs))
        script = Path(__file__).with_name(script)
        subprocess.run([python, script, file], check=True, stdout=subprocess.DEVNULL)
        return pickle.loads(file.read_bytes())
