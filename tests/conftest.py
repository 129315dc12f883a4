"""Compilation is most of the suite's time, so tests share a few shapes wherever they can."""

import gc
import os
import re
from importlib.metadata import version
from pathlib import Path

# Each flag halves the compile time. `.ci/run` exercises the default compiler through the demo.
os.environ.setdefault(
    "XLA_FLAGS",
    "--xla_backend_optimization_level=0"
    + " --xla_cpu_use_fusion_emitters=false" * version("jaxlib").startswith("0.10."),
)
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
os.environ.setdefault("JAX_ENABLE_COMPILATION_CACHE", "false")  # the commands would turn it on
os.environ.setdefault("MPLBACKEND", "agg")

import hypothesis
import jax
import pytest

gc.set_threshold(200_000)  # tracing makes so many objects that collections add up
hypothesis.settings.register_profile(
    "quick", max_examples=20, deadline=None, derandomize=True, database=None
)
hypothesis.settings.load_profile("quick")


@pytest.fixture
def key():
    return jax.random.key(0)


@pytest.fixture
def float64():
    with jax.enable_x64(True):
        yield


@pytest.fixture
def compilations():
    """A list that gains an entry for every program compiled during the test."""
    events = []

    def listen(event, duration, **details):
        if event == "/jax/core/compile/backend_compile_duration":
            events.append(details)

    jax.monitoring.register_event_duration_secs_listener(listen)
    yield events
    jax.monitoring.unregister_event_duration_listener(listen)


@pytest.fixture
def example(tmp_path, monkeypatch):
    """Runs the Python blocks of a page of the manual, and returns the names that they define."""

    def run(page):
        text, names = (Path(__file__).parents[1] / page).read_text(encoding="utf-8"), {}
        monkeypatch.chdir(tmp_path)
        exec("\n".join(re.findall(r"```python\n(.*?)```", text, re.DOTALL)), names)
        return names

    return run
