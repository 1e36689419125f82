"""The CMC and gallery-size plots."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure

from mmps.files import atomic_path


def plot_lines(
    path: Path,
    x: Sequence[int],
    curves: Sequence[tuple[str, Any]],
    title: str,
    xlabel: str,
    ylabel: str,
    log: bool = False,
) -> None:
    figure = Figure((6.4, 4.4), layout="constrained")
    axes = figure.subplots(subplot_kw={"title": title, "xlabel": xlabel, "ylabel": ylabel})
    lines = [axes.plot(x, y, marker=".")[0] for _, y in curves]
    if log:
        axes.set_xscale("log")
        axes.set_xticks(x, [str(size) for size in x], rotation=45)
        axes.minorticks_off()
    axes.grid(alpha=0.3)
    for text in axes.legend(lines, [label[-60:] for label, _ in curves]).get_texts():
        text.set_parse_math(False)  # a file's name is not a formula
    with atomic_path(path) as partial:
        figure.savefig(partial, dpi=110)
