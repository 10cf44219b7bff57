"""Writes CSV in which users' text stays text in a spreadsheet. `csv_table` reads it back."""

import csv
import re
from collections.abc import Iterable, Sequence
from typing import Any, TextIO

from mlf_kelm_jax._io.terminal import escape_controls

# A spreadsheet evaluates a cell that starts with one of these as a formula.
_FORMULA_PREFIXES = ("=", "+", "-", "@", "\t", "\r", "\n")
# Some spreadsheets start a new cell at these characters, which the csv module does not quote by itself.
_OTHER_DELIMITERS = re.compile(r"[;\t\r]")


def write_rows(file: TextIO, columns: Sequence[str], rows: Iterable[Iterable[Any]], *, header: bool = True) -> None:
    """Writes one line per row, with None as an empty cell and booleans in lower case.

    Args:
      file: a text file that was opened with `newline=""`.
      columns: the name of each value of a row. The values of "path" stay valid paths.
      rows: the values, in the order of `columns`.
      header: whether to write `columns` first.
    """
    if header:
        _write_cells(file, columns)
    is_terminal = file.isatty()
    for row in rows:
        _write_cells(file, [_format_cell(*item, is_terminal) for item in zip(columns, row, strict=True)])


def _write_cells(file: TextIO, cells: Sequence[Any]) -> None:
    has_other_delimiter = _OTHER_DELIMITERS.search("".join(map(str, cells)))
    quoting: Any = csv.QUOTE_ALL if has_other_delimiter else csv.QUOTE_MINIMAL
    csv.writer(file, lineterminator="\n", quoting=quoting).writerow(cells)


def _format_cell(column: str, value: Any, is_terminal: bool) -> Any:
    if isinstance(value, bool):
        return str(value).lower()
    if not isinstance(value, str):
        return value
    if is_terminal:  # A file keeps the unescaped name, so that it can be read back.
        value = escape_controls(value)
    if value.lstrip(" ").startswith(_FORMULA_PREFIXES):
        # Both prefixes disable the formula, and "./" keeps a path valid.
        return ("./" if column == "path" else "'") + value
    return value
