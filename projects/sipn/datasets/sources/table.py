"""Rows and numbers from a text table, as spreadsheets and people really save one."""

import csv
import io
import itertools
import math
import re
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import NoReturn

from mmps.errors import UserError
from sipn.datasets.sources.annotations import read_text

_SEPARATORS = ";\t|, "
_TITLE_LINES = 30
_NUMBER = re.compile(r"[+-]?(\d[\d.,]*)?\d\.?(e[+-]?\d+)?|[+-]?[.,]\d+", re.IGNORECASE)
_EITHER_WAY = re.compile(r"[+-]?(1\d|[1-9])[.,]\d{3}")  # 1,234 is a likely pixel in both readings
_GROUPED = {mark: re.compile(rf"[+-]?\d{{1,3}}([{mark}]\d{{3}})+([^{mark}]\d*)?") for mark in ".,"}
_EMPTY = ("", "nan", "na", "n/a", "#n/a", "null", "none", "-")
_SPACES = str.maketrans("\N{MINUS SIGN}", "-", "\N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}")


def is_number(cell: str) -> bool:
    return bool(_NUMBER.fullmatch(cell))


class Table:
    """The rows of a file, from the first that ``starts`` accepts under some separator.

    Attributes:
        rows: (line number, stripped cells). Empty rows, comments and what is above are left out.
    """

    def __init__(self, path: Path, starts: Callable[[list[str]], bool], expected: str) -> None:
        self.path, self._mark = path, ""
        lines = io.StringIO(read_text(path)).readlines()
        heads = itertools.islice((n for n, line in enumerate(lines) if line.strip()), _TITLE_LINES)
        for first, separator in itertools.product(heads, _SEPARATORS):
            line = lines[first][:10_000]
            if starts(next(_cells([line], separator, strict=False))[1]):
                break
        else:
            top = next((line.strip() for line in lines if line.strip()), "")
            raise UserError(f"{path} should have {expected}. It starts with {top[:80]!r}.")
        self._separator = separator
        self.rows: list[tuple[int, list[str]]] = []
        try:
            for number, cells in _cells(lines[first:], separator, strict=True):
                if any(cells) and not (
                    self.rows and cells[0].startswith("#") and not any(cells[1:])
                ):
                    self.rows.append((first + number, cells))
        except csv.Error as error:
            after = self.rows[-1][0] if self.rows else first
            self.refuse(after + 1, f"{error}. Check its quotation marks")

    def refuse(self, line: int, problem: str) -> NoReturn:
        raise UserError(f"{self.path}, line {line}: {problem}.")

    def learn_decimal_mark(self, sizes: Iterable[str]) -> None:
        """Decide between 1,5 and 1.5 from cells that hold pixels."""
        marks = {
            max(".,", key=cell.rfind)
            for cell in set(sizes)
            if ("." in cell or "," in cell) and not _EITHER_WAY.fullmatch(cell)
        }
        self._mark = "".join(marks) if len(marks) == 1 else ""

    def number(self, line: int, cell: str) -> float:
        """Read a cell. An empty one is NaN."""
        if cell.isdecimal():
            return float(cell)
        cell = cell.translate(_SPACES)
        if cell.lower() in _EMPTY or cell.lower().lstrip("+-") in ("inf", "infinity"):
            return math.nan
        mark = self._mark
        if not mark:
            if _EITHER_WAY.fullmatch(cell) and ("," in cell or self._separator == ";"):
                self.refuse(
                    line, f"{cell} may or may not be in the thousands. Save numbers ungrouped"
                )
            mark = max(".,", key=cell.rfind)
        group = "," if mark == "." else "."
        return self.small_number(
            line, cell.replace(group, "") if _GROUPED[group].fullmatch(cell) else cell
        )

    def small_number(self, line: int, cell: str) -> float:
        """Read a cell in which a comma or a point can only be the decimal mark."""
        try:
            return float(cell.translate(_SPACES).replace(",", ".") or "nan")
        except ValueError:
            self.refuse(line, f"expected a number, found {cell[:40]!r}")

    def whole_number(self, line: int, cell: str) -> int:
        if not (value := self.number(line, cell)).is_integer():
            self.refuse(line, f"expected a frame's number, found {cell[:40]!r}")
        return int(value)

    def person(self, line: int, cell: str) -> str:
        """Read an id, which is text unless it is a whole number in a spreadsheet's dress."""
        cell = cell.translate(_SPACES)
        if cell.isdecimal() or not is_number(cell) or not {".", ",", "+"} & set(cell):
            return cell
        if short := re.fullmatch(r"\d(?:[.,](\d+))?e\+(\d+)", cell, re.IGNORECASE):
            if len(short[1] or "") < int(short[2]):
                self.refuse(line, f"the id {cell} has lost digits. Save the column as text")
        elif cell.count(".") > 1 and not _GROUPED["."].fullmatch(cell):
            return cell
        value = self.number(line, cell)
        return str(int(value)) if value.is_integer() else cell


def _cells(lines: list[str], separator: str, strict: bool) -> Iterator[tuple[int, list[str]]]:
    if separator == " ":
        lines = [line.strip() for line in lines]
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=strict)
    for cells in reader:
        yield reader.line_num, [cell.strip() for cell in cells]
