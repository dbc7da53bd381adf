"""Panels, labels and legends. Run names stay text: matplotlib would parse what lies between dollar signs."""

import io
import math
import textwrap
from collections.abc import Sequence

from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, MaxNLocator


class Plot(Figure):
    """A matplotlib figure that shows itself in a notebook without pyplot."""

    def encode_png(self) -> bytes:
        """Return the figure as the bytes of a PNG file."""
        self.savefig(file := io.BytesIO(), format="png")
        return file.getvalue()

    _repr_png_ = encode_png


def create_panels(count: int, column_count: int, panel_size: tuple[float, float]) -> tuple[Plot, list[Axes]]:
    row_count = math.ceil(count / column_count)
    figure = Plot((column_count * panel_size[0], row_count * panel_size[1]), layout="constrained")
    return figure, [figure.add_subplot(row_count, column_count, index + 1) for index in range(count)]


def label_panel(panel: Axes, title: str, x_label: str = "", y_label: str = "", x_is_count: bool = True) -> Axes:
    panel.set_title(_wrap_name(title, 40) if " " not in title else title, fontsize=10, parse_math=False)
    panel.set(xlabel=x_label, ylabel=y_label)
    panel.spines[["top", "right"]].set_visible(False)
    if x_is_count:
        if panel.get_xscale() == "linear":
            panel.xaxis.set_major_locator(MaxNLocator("auto", integer=True, steps=[1, 2, 5, 10]))
        panel.xaxis.set_major_formatter(EngFormatter(sep=""))
    return panel


def add_legend(figure: Plot, handles: Sequence[Artist], names: Sequence[str], column_count: int = 2) -> None:
    """Add a legend above the panels, and make the figure taller by its height."""
    width, height = figure.get_size_inches()
    labels = [_wrap_name(name, int(11 * width / column_count)) for name in names]
    placeholders = ["name"] * len(names)  # matplotlib would omit a name that starts with an underscore
    legend = figure.legend(
        handles, placeholders, fontsize=9, loc="outside upper left", ncols=column_count, frameon=False
    )
    for text, label in zip(legend.get_texts(), labels, strict=True):
        text.set(text=label, parse_math=False)
    figure.set_size_inches(width, height + legend.get_window_extent().height / figure.dpi)


def _wrap_name(name: str, width: int) -> str:
    """Break a long name into at most four lines, after commas where possible."""
    if len(name) <= width:
        return name
    return textwrap.fill(name.replace(", ", ",").replace(",", ", "), width, max_lines=4, break_on_hyphens=False)
