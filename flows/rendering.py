"""The style of the pictures that the paper's experiments save.

Draw and save inside `chart_style()`: matplotlib reads its settings at both moments.
"""

from contextlib import AbstractContextManager
from typing import Any

import matplotlib
from cycler import cycler
from matplotlib.figure import Figure

INK = "#1c2530"
MUTED = "#66717e"
ACCENT = "#0b6bcb"
"""For boltzflow's own learner."""
PALETTE = (ACCENT, "#d1600f", "#12876f", "#9256c2", "#c29a00", "#c8407a", "#4aa8d8", "#7a6248")

_STYLE: Any = {
    "axes.axisbelow": True,
    "axes.edgecolor": "#b8c0c9",
    "axes.grid": True,
    "axes.grid.axis": "y",
    "axes.labelcolor": MUTED,
    "axes.prop_cycle": cycler(color=PALETTE),
    "axes.spines.left": False,
    "axes.spines.right": False,
    "axes.spines.top": False,
    "axes.titlelocation": "left",
    "axes.titlesize": 10,
    "axes.titleweight": "bold",
    "axes.xmargin": 0,
    "figure.constrained_layout.use": True,
    "font.size": 9,
    "grid.color": "#e6e9ed",
    "legend.frameon": False,
    "lines.linewidth": 1.5,
    "savefig.dpi": 160,
    "text.color": INK,
    "xtick.color": MUTED,
    "ytick.color": MUTED,
    "ytick.major.size": 0,
}


def chart_style() -> AbstractContextManager[None]:
    return matplotlib.rc_context(_STYLE)


def new_figure(height: float) -> Figure:
    """In inches."""
    return Figure(figsize=(9.0, height))
