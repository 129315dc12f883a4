"""The `jaxsysid` command."""

import atexit
import gc
from pathlib import Path

import jax
import platformdirs
import typer

from jaxsysid._compiling import RARELY
from jaxsysid.cli import batch, fit, traces, use

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)
for command in fit.fit, use.validate, use.simulate, batch.batch, fit.demo:
    app.command(no_args_is_help=command is not fit.demo)(command)


@app.callback()
def main(context: typer.Context) -> None:
    """Learn dynamical systems from measured data, with honest uncertainty.

    Start with: jaxsysid fit rig.csv --input volts --output flow --report rig.html
    """
    gc.set_threshold(RARELY)
    atexit.register(gc.freeze)  # or the last collection takes a second
    jax.config.update("jax_enable_x64", True)
    if jax.config.jax_compilation_cache_dir is None:  # type: ignore[attr-defined]
        jax.config.update("jax_compilation_cache_dir", platformdirs.user_cache_dir("jaxsysid"))
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
    jax.config.update("jax_traceback_in_locations_limit", 0)  # they only slow the lowering
    folder = jax.config.jax_compilation_cache_dir  # type: ignore[attr-defined]
    if jax.config.jax_enable_compilation_cache and folder and "://" not in folder:  # type: ignore[attr-defined]
        context.with_resource(traces.kept(Path(folder)))
