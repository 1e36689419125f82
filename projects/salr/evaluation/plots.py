"""The paper's plots: CMC curves (its figures 5 and 6), and SDFs (its figure 2b)."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from mmps.files import atomic_path


def plot_cmc(path: Path, curves: dict[str, np.ndarray]) -> None:
    """Plot each method's mean over its (trials, ranks) curves, in a band of one deviation."""
    labelled = {f"{name} ({trials[:, 0].mean():.1f})": trials for name, trials in curves.items()}
    ranks = np.arange(1, next(iter(curves.values())).shape[1] + 1)
    _plot(path, ranks, labelled, xlabel="Rank", ylabel="Probes matched, %", ylim=(0, 101))


def plot_sdfs(path: Path, scales: Sequence[float], sdfs: np.ndarray, same: np.ndarray) -> None:
    """Plot the SDFs, (pairs, scales), of matching pairs beside those of the others."""
    groups = {"feasible (one person)": sdfs[same], "infeasible (two people)": sdfs[~same]}
    _plot(path, np.array(scales), groups, xlabel="Scale k", ylabel="exp(d k)")


def _plot(path: Path, x: np.ndarray, groups: dict[str, np.ndarray], **axis: object) -> None:
    figure = Figure((6.4, 4.4), layout="constrained")
    axes = figure.subplots(subplot_kw=axis)
    for label, rows in groups.items():
        mean, spread = rows.mean(axis=0), rows.std(axis=0)
        (line,) = axes.plot(x, mean, label=label)
        axes.fill_between(x, mean - spread, mean + spread, color=line.get_color(), alpha=0.15, lw=0)
    axes.grid(alpha=0.3)
    axes.legend()
    with atomic_path(path) as partial:
        figure.savefig(partial, dpi=110)
