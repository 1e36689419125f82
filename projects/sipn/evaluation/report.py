"""All that ``mmps evaluate`` says of one model's predictions, or of two."""

import csv
import itertools
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np

from mmps.errors import UserError
from mmps.files import atomic_path, write_json
from mmps.tables import spreadsheet_text, text_table
from sipn.evaluation import uncertainty
from sipn.evaluation.plots import plot_lines
from sipn.evaluation.predictions import Predictions
from sipn.evaluation.protocols import Trials, sampled, widened
from sipn.evaluation.scoring import CMC_DEPTH, Results, score_trials

GALLERY_SIZES = (10, 50, 100, 500, 1000, 2000, 4000)
HEIGHT_BANDS = (0, 50, 75, 100, 150, 200, 300, np.inf)


class Report:
    """Scores each (name, predictions) under ``trials``. A second is compared with the first.

    Attributes:
        details: The contents of the details file.
    """

    def __init__(self, trials: Trials, models: Iterable[tuple[str, Predictions]]) -> None:
        self._trials = trials
        restricted = trials.protocol.gallery in ("cross-camera", "apart")
        pool = trials if restricted else widened(trials)
        largest = max(np.count_nonzero(pool.gallery(query)) for query in range(len(pool)))
        self._sizes = [size for size in GALLERY_SIZES if size < largest] + [int(largest)]
        resized = [sampled(pool, size) for size in self._sizes[:-1]] + [pool]
        self._results = []
        for name, predictions in models:
            try:
                self._results.append((name, score_trials(trials, predictions, resized)))
            except UserError as error:
                raise UserError(f"Cannot score {name}. {error}") from error
            del predictions  # before the next file is read
        self.details: dict[str, Any] = {
            "protocol": vars(trials.protocol),
            "frames": len(trials.scenes),
            "queries": len(trials),
            "queries_left_out": trials.left_out,
            "people": len(set(trials.query_key.tolist())),
            "models": [self._of_model(*model) for model in self._results],
        }
        if len(self._results) == 2:
            self.details["difference"] = self._difference()

    def write(self, out: Path) -> list[Path]:
        """Write the first model's figures to ``out``, and the rest under names made from it."""
        parts = ("details.json", "queries.csv", "cmc.png", "gallery.png")
        details, queries, cmc, gallery = (out.with_name(f"{out.stem}_{part}") for part in parts)
        write_json(details, self.details)
        self._write_queries(queries)
        curves = [(name, 100 * results.queries.cmc.mean(axis=0)) for name, results in self._results]
        title = f"Protocol: {self._trials.protocol}"
        plot_lines(cmc, range(1, CMC_DEPTH + 1), curves, title, "Rank", "Queries with a hit, %")
        curves = [
            (f"{model['name']}, {figure}", [row[f"search/{figure}"] for row in model["galleries"]])
            for model in self.details["models"]
            for figure in ("mAP", "top1")
        ]
        plot_lines(gallery, self._sizes, curves, "Sampled galleries", "Frames", "%", log=True)
        write_json(out, self.details["models"][0]["figures"])
        return [out, details, queries, cmc, gallery]

    def __str__(self) -> str:
        details = self.details
        lines = [
            f"Protocol: {self._trials.protocol}. {details['queries']} queries of "
            f"{details['people']} people, in {details['frames']} frames."
        ]
        for model in details["models"]:
            rows = [
                [name, f"{value:.2f}", _span(model["intervals"].get(name))]
                for name, value in model["figures"].items()
            ]
            lines += ["", text_table([model["name"], "%", "95% interval"], rows), ""]
            header = ["Height, px", "Queries", "mAP", "top1", "Boxes", "Recall"]
            rows = [[_cell(value) for value in band.values()] for band in model["heights"]]
            lines.append(text_table(header, rows))
        if difference := details.get("difference"):
            rows = [
                [name, f"{d['points']:+.2f}", _span(d["interval"]), f"{d['p']:.3f}", _verdict(d)]
                for name, d in difference.items()
            ]
            header = ["Second minus first", "Points", "95% interval", "p", ""]
            lines += ["", text_table(header, rows)]
        return "\n".join(lines)

    def _of_model(self, name: str, results: Results) -> dict[str, Any]:
        by_figure = results.queries.by_figure()
        values = np.column_stack(list(by_figure.values()))
        return {
            "name": name,
            "figures": results.figures(),
            "intervals": dict(zip(by_figure, self._intervals(values), strict=True)),
            "heights": _by_height(results),
            "galleries": [
                {"frames": size} | {key: rows.mean() for key, rows in queries.by_figure().items()}
                for size, queries in zip(self._sizes, results.resized, strict=True)
            ],
        }

    def _difference(self) -> dict[str, Any]:
        first, second = (results.queries.by_figure() for _, results in self._results)
        gains = np.column_stack([second[name] - first[name] for name in first])
        chances = uncertainty.chance_of_difference(gains, self._trials.query_key).tolist()
        columns = zip(first, gains.mean(axis=0), self._intervals(gains), chances, strict=True)
        return {
            name: {"points": gain, "interval": ends, "p": p, "real": p < 1 - uncertainty.LEVEL}
            for name, gain, ends, p in columns
        }

    def _intervals(self, values: np.ndarray) -> list[list[float] | None]:
        ends = uncertainty.bootstrap_interval(values, self._trials.query_key).T
        return [None if np.isnan(pair).any() else pair.tolist() for pair in ends]

    def _write_queries(self, path: Path) -> None:
        trials, numbers = self._trials, itertools.count(1)
        people = dict(zip(dict.fromkeys(trials.query_key.tolist()), numbers, strict=False))
        columns = {
            "image": [spreadsheet_text(trials.scenes[n].name) for n in trials.query_scene],
            **dict(zip(("x1", "y1", "x2", "y2"), trials.query_box.T.round(2), strict=True)),
            "person": [people[key] for key in trials.query_key.tolist()],
            "sightings": self._results[0][1].queries.sightings,
        }
        for prefix, (_, results) in zip(("", "other_"), self._results, strict=False):
            columns[f"{prefix}found"] = results.queries.found
            for name, rows in results.queries.by_figure().items():
                columns[prefix + name.removeprefix("search/").removeprefix("m")] = rows.round(4)
        with atomic_path(path) as partial, partial.open("w", newline="", encoding="utf-8") as file:
            csv.writer(file).writerows([list(columns), *zip(*columns.values(), strict=True)])


def _by_height(results: Results) -> list[dict[str, Any]]:
    """Give search by the height of the query, and detection by that of the true box."""
    bands, figures = [], results.queries.by_figure()
    for low, high in itertools.pairwise(HEIGHT_BANDS):
        asked, marked = (
            (low <= boxes[:, 3] - boxes[:, 1]) & (boxes[:, 3] - boxes[:, 1] < high)
            for boxes in (results.trials.query_box, results.true_boxes)
        )
        if asked.any() or marked.any():
            bands.append(
                {
                    "pixels": f"{low} to {high}" if high < np.inf else f"{low} and more",
                    "queries": int(asked.sum()),
                    "search/mAP": _mean(figures["search/mAP"][asked]),
                    "search/top1": _mean(figures["search/top1"][asked]),
                    "boxes": int(marked.sum()),
                    "det/recall": _mean(100.0 * results.detected[marked]),
                }
            )
    return bands


def _mean(values: np.ndarray) -> float | None:
    return float(values.mean()) if len(values) else None


def _cell(value: Any) -> str:
    return f"{value:.1f}" if isinstance(value, float) else "" if value is None else str(value)


def _span(interval: list[float] | None) -> str:
    return "{:.1f} to {:.1f}".format(*interval) if interval else ""


def _verdict(difference: dict[str, Any]) -> str:
    return "more than noise" if difference["real"] else "within noise"
