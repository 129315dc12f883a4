"""Panels laid out as a figure."""

import functools
from collections.abc import Callable, Sequence

from matplotlib.figure import Figure

from jaxsysid.estimates.base import Estimate
from jaxsysid.plot import errors, parts
from jaxsysid.plot.axes import Panel
from jaxsysid.summary.comparison import Comparison
from jaxsysid.summary.text import title

MOST_COLUMNS = 4
MOST_PANELS = 48

WIDE = {"fit": errors.fit, "residuals": errors.residual}
OF_ERRORS = WIDE | {"density": errors.density, "correlation": errors.correlation}
OF_PARTS = {
    draw.__name__: draw
    for draw in (
        parts.impulse,
        parts.step,
        parts.bode,
        parts.magnitude,
        parts.nonlinearity,
        parts.parameters,
        parts.convergence,
    )
}


def figure(
    estimate: Estimate,
    names: Sequence[str] = (),
    new: Callable[..., Figure] = Figure,
) -> Figure:
    """With no `names`, the fit above a row of panels that suit the model."""
    if unknown := [name for name in names if name not in [*OF_ERRORS, *OF_PARTS]]:
        raise ValueError(f"There is no panel {unknown[0]!r}, only {[*OF_ERRORS, *OF_PARTS]}.")
    compared = functools.cache(lambda: Comparison.of(estimate))

    def panels(name: str) -> list[Panel]:
        return OF_PARTS[name](estimate) if name in OF_PARTS else OF_ERRORS[name](compared())

    if not names:
        blocks = panels("impulse")
        own = (
            ("impulse", "magnitude", "nonlinearity")
            if blocks
            else ("density", "parameters", "convergence")
        )
        names = ("fit", *own)
    wide = [panel for name in names if name in WIDE for panel in panels(name)]
    narrow = [panel for name in names if name not in WIDE for panel in panels(name)][:MOST_PANELS]
    if not wide + narrow:
        raise ValueError(f"{title(estimate)}, has nothing to show as {' or '.join(names)}.")
    drawn = laid_out(wide, narrow, new)
    drawn.suptitle(f"{title(estimate)}, with 95% bands", wrap=True)
    return drawn


def laid_out(wide: list[Panel], narrow: list[Panel], new: Callable[..., Figure] = Figure) -> Figure:
    rows = -(-len(narrow) // MOST_COLUMNS)
    columns = -(-len(narrow) // rows) if rows else 1
    size = max(3.8 * columns, 11 if wide else 6), 0.4 + 3 * (rows + len(wide))
    drawn = new(figsize=size, layout="constrained")
    grid = drawn.add_gridspec(len(wide) + rows, columns)
    for k, draw in enumerate(wide):
        draw(drawn.add_subplot(grid[k, :]))
    for k, draw in enumerate(narrow):
        draw(drawn.add_subplot(grid[len(wide) + k // columns, k % columns]))
    return drawn
