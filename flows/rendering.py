"""What all charts and pages share: colours, chart style, inline SVG and templates.

Draw and save inside `chart_style()`: matplotlib reads its settings at both moments.
"""

import io
import re
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import jinja2
import matplotlib
import numpy as np
from cycler import cycler
from markupsafe import Markup
from matplotlib.axes import Axes
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
from matplotlib.figure import Figure

from learners.arrays import Array, Ints

WIDTH = 9.0
"""Of a chart, in inches."""
INK = "#1c2530"
MUTED = "#66717e"
GRID = "#e6e9ed"
ACCENT = "#0b6bcb"
"""For boltzflow's own learner."""
BASELINE = "#d1600f"
"""For the baseline."""
PALETTE = (ACCENT, BASELINE, "#12876f", "#9256c2", "#c29a00", "#c8407a", "#4aa8d8", "#7a6248")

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
    "grid.color": GRID,
    "legend.frameon": False,
    "lines.linewidth": 1.5,
    "savefig.dpi": 160,
    "svg.fonttype": "none",
    "svg.hashsalt": "boltzflow",
    "text.color": INK,
    # A key such as "$5 to $10" is not a formula.
    "text.parse_math": False,
    "timezone": "UTC",
    "xtick.color": MUTED,
    "ytick.color": MUTED,
    "ytick.major.size": 0,
}
# For ticks a year, a month, a day, an hour, a minute and a second apart.
_DATE_FORMATS = {
    "formats": ["%Y", "%b", "%d %b", "%H:%M", "%H:%M", "%S.%f"],
    "zero_formats": ["", "%Y", "%d %b", "%d %b", "%H:%M", "%H:%M"],
    "offset_formats": ["", "%Y", "%Y", "%d %b %Y", "%d %b %Y", "%d %b %Y %H:%M"],
}
_DRAWABLE = np.datetime64("1000"), np.datetime64("9000")
_NO_METADATA = dict.fromkeys(("Creator", "Date", "Format", "Type"))
_settings_in_use = threading.RLock()


@contextmanager
def chart_style() -> Iterator[None]:
    with _settings_in_use, matplotlib.rc_context(_STYLE), warnings.catch_warnings():
        # The browser draws the text, with fonts of its own.
        warnings.filterwarnings("ignore", "Glyph .* missing from")
        yield


def new_figure(width: float = WIDTH, height: float = 3.2) -> Figure:
    return Figure(figsize=(width, height))


def chart_dates(milliseconds: Ints) -> Array:
    """Clipped, as matplotlib fails on a tick beyond a placeholder date such as 0001-01-01."""
    return np.asarray(milliseconds.astype("datetime64[ms]").clip(*_DRAWABLE))


def use_dates(axes: Axes) -> None:
    """Format an x axis of `chart_dates`."""
    locator = AutoDateLocator(minticks=3, maxticks=8)  # type: ignore[no-untyped-call]
    axes.xaxis.set_major_locator(locator)
    formatter = ConciseDateFormatter(locator, **_DATE_FORMATS)  # type: ignore[no-untyped-call]
    axes.xaxis.set_major_formatter(formatter)


def chart_text(text: str, limit: int = 32) -> str:
    """A user's text, short and printable enough for a legend."""
    shown = "".join(char if char.isprintable() else "\ufffd" for char in text)
    # matplotlib leaves labels that start with an underscore out of legends.
    shown = " " + shown if shown.startswith("_") else shown
    return shown if len(shown) <= limit else shown[: limit - 1] + "…"


def inline_svg(figure: Figure, description: str) -> Markup:
    """An `<svg>` element that scales with its container. matplotlib escapes the text in it."""
    buffer = io.StringIO()
    with chart_style():
        figure.savefig(buffer, format="svg", metadata=_NO_METADATA)
    _, _, drawing = buffer.getvalue().partition("<svg")
    attributes, _, body = drawing.partition(">")
    view_box = re.findall(r'viewBox="([^"]*)"', attributes)[0]
    opening = Markup('<svg viewBox="{}" role="img" aria-label="{}">').format(view_box, description)
    # Many charts share a page: their numbered groups would repeat ids, and their style is global.
    body = re.sub(r'<g id="[^"]*"', "<g", body)
    return opening + Markup(body.replace(">*{", ">svg *{", 1))


def templates(package: str, folder: str) -> jinja2.Environment:
    return jinja2.Environment(
        loader=jinja2.PackageLoader(package, folder),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
