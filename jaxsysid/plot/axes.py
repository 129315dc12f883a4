"""What all panels share."""

import textwrap
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from matplotlib.axes import Axes

from jaxsysid.band import Band
from jaxsysid.data import Data

MOST_POINTS = 2000  # more cannot be told apart, and are slow to draw
MOST_OUTPUTS = 4
POINTS: dict[str, Any] = {"s": 5, "color": "0.4", "linewidths": 0, "rasterized": True}

Panel = Callable[[Axes], None]


def band(axes: Axes, x: np.ndarray, own: Band, label: str | None = None) -> None:
    own = jax.device_get(own)
    axes.fill_between(x, own.lower, own.upper, color="C0", alpha=0.3, linewidth=0)
    axes.plot(x, own.value, color="C0", linewidth=1, label=label)


def label(axes: Axes, title: str, x: str, y: str = "", width: int = 38) -> None:
    # A name with dollar signs in it is not a formula.
    axes.set_title(
        textwrap.fill(title, width), loc="left", y=1, fontsize="medium", parse_math=False
    )
    axes.set_xlabel(x, parse_math=False)
    axes.set_ylabel(y, parse_math=False)
    axes.grid(alpha=0.25)


def legend(axes: Axes, handles: list[Any], names: list[str], above: bool = False) -> None:
    place: dict[str, Any] = {
        "loc": "lower right",
        "bbox_to_anchor": (1, 1),
        "ncols": 2,
        "borderaxespad": 0,
    }
    drawn = axes.legend(
        handles, names, fontsize="small", frameon=not above, **place if above else {}
    )
    for text in drawn.get_texts():
        text.set_parse_math(False)


def time_name(data: Data) -> str:
    name = data.with_unit("time")
    return "sample" if name == "time" and data.dt == 1 else name


def frequency_name(data: Data) -> str:
    unit = dict(data.units).get("time") or ("sample" if data.dt == 1 else "unit of time")
    return "frequency (Hz)" if unit == "s" else f"cycles per {unit}"
