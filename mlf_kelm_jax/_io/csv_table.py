"""CSV tables, as publishers ship them and as spreadsheets save them."""

import csv
import re
from collections.abc import Sequence
from typing import NamedTuple

from mlf_kelm_jax._io.filesystem import File
from mlf_kelm_jax.errors import InputError

_DELIMITERS = ";,\t|"
# The header must be among this many lines. Those above it are titles.
_MAX_HEADER_LINE = 50
# A spreadsheet may show an integer with one or two decimal zeros. Three could be a thousands group.
_INTEGER = re.compile(r"([+-]?\d+)(?:[.,]0{1,2})?")
_NUMBER = re.compile(r"[+-]?(\d+[.,]?\d*|[.,]\d+)([eE][+-]?\d{1,2})?")
# A space between digit groups, or a comma or point that is followed by the other as the decimal separator.
_THOUSANDS_SEPARATOR = re.compile(r"(?<=\d)(\s(?=\d{3})|,(?=\d{3}\.)|\.(?=\d{3},))")
_THOUSANDS_OR_DECIMAL = re.compile(r"[1-9]\d?[.,]\d{3}")
# The apostrophe that `predict` and `detect` put before a cell that a spreadsheet would run as a formula.
_FORMULA_ESCAPE = re.compile(r"^'(?=\s*[=+\-@])")


class MissingColumnError(InputError):
    """A file lacks a required column, so it is not the expected kind of table."""


class Row(NamedTuple):
    """One record of a file, as text by column name. Its methods raise errors that name the record.

    Attributes:
      cells: the text of each column.
      file: the file that contains the record.
      position: its line number or, in JSON, XML or YAML, its number or id.
      unit: what `position` counts, such as "line" or "annotation id".
    """

    cells: dict[str, str]
    file: File
    position: int | str
    unit: str = "line"

    @property
    def location(self) -> str:
        return f"{self.file}, {self.unit} {self.position}"

    def make_error(self, problem: str) -> InputError:
        return InputError(f"{self.location}: {problem}.")

    def get_text(self, column: str) -> str:
        """Returns a cell that must not be empty."""
        if not self.cells[column]:
            raise self.make_error(f"{column} is empty")
        if "\ufffd" in self.cells[column]:
            raise self.make_error(f"{column} is not UTF-8 text; save the file as CSV UTF-8")
        return self.cells[column]

    def is_integer(self, column: str) -> bool:
        return bool(_INTEGER.fullmatch(self.cells[column]))

    def parse_integer(self, column: str) -> int:
        if match := _INTEGER.fullmatch(self.get_text(column)):
            return int(match[1])
        raise self.make_error(f"{column} is {self.cells[column]!r}, which is not an integer")

    def parse_number(self, column: str) -> float:
        """Parses a number with a decimal point or a decimal comma."""
        text = _THOUSANDS_SEPARATOR.sub("", self.get_text(column))
        if _NUMBER.fullmatch(text):
            return float(text.replace(",", "."))
        raise self.make_error(f"{column} is {self.cells[column]!r}, which is not a number")

    def parse_class_index(self, column: str, class_count: int) -> int:
        class_index = self.parse_integer(column)
        if not 0 <= class_index < class_count:
            raise self.make_error(f"{column} is {class_index}, outside 0 to {class_count - 1}")
        return class_index


class Table(NamedTuple):
    """A CSV file's column names and rows."""

    file: File
    header: list[str]
    rows: list[Row]

    def find_column(self, *aliases: str) -> str | None:
        """Returns the first of `aliases` that is a column, as the header spells it."""
        index = _find_column_index(self.header, aliases)
        if index is None:
            return None
        _check_column_is_unique(self.file, self.header, index)
        return self.header[index]


def normalise_column_name(name: str) -> str:
    """Returns `name` in lower case, without spaces, points, underscores and hyphens."""
    return re.sub(r"[\s._-]", "", name).lower()


def unescape_formula(cell: str) -> str:
    """Removes the apostrophe that keeps a spreadsheet from running `cell` as a formula."""
    return _FORMULA_ESCAPE.sub("", cell).strip()


def parse_coordinates(rows: Sequence[Row], column: str) -> list[float]:
    """Parses a column of numbers. If all its non-integers are like 1,268, they are ambiguous and raise an error."""
    non_integer_rows = [row for row in rows if not row.is_integer(column)]
    if non_integer_rows and all(_THOUSANDS_OR_DECIMAL.fullmatch(row.cells[column]) for row in non_integer_rows):
        row = non_integer_rows[0]
        raise row.make_error(
            f"{column} is {row.cells[column]!r}, which may be thousands or a decimal; write pixels as plain integers"
        )
    return [row.parse_number(column) for row in rows]


def read_table(file: File, *required_columns: str | Sequence[str], rename: bool = True) -> Table:
    """Reads the rows below the first line that has all `required_columns`, in any order and letter case.

    Lines above the header, empty rows and repeats of the header are skipped.

    Args:
      file: UTF-8 text, delimited by semicolons, commas, tabs or bars.
      required_columns: each is a name, or a sequence of aliases in order of precedence.
      rename: whether the table calls each required column by its first alias, and not as the header does.

    Raises:
      MissingColumnError: no line has all required columns.
      InputError: a required column is repeated, or a row is malformed.
    """
    alias_lists = [(aliases,) if isinstance(aliases, str) else aliases for aliases in required_columns]
    lines = file.read_text().splitlines(keepends=True)
    try:
        header_line, delimiter, header, required_indices = _find_header(file, lines, alias_lists)
        required_titles = {index: header[index].lower() for index in required_indices}
        if rename:
            for index, aliases in zip(required_indices, alias_lists, strict=True):
                header[index] = aliases[0]

        reader = csv.reader(lines[header_line:], delimiter=delimiter, skipinitialspace=True)
        rows = []
        for raw_cells in reader:
            cells = [cell.strip() for cell in raw_cells] + [""] * (len(header) - len(raw_cells))
            is_header = all(cells[index].lstrip("\ufeff").lower() == title for index, title in required_titles.items())
            if is_header or not any(cells):
                continue
            row = Row(dict(zip(header, cells, strict=False)), file, header_line + reader.line_num)
            if any(cells[len(header) :]):
                raise row.make_error(f"it has more cells than the header; put quotes around text with {delimiter!r}")
            if any(delimiter in cell and len(cell.splitlines()) > 1 for cell in cells):
                raise row.make_error("a quote that opens above this line is not closed, so it includes other rows")
            rows.append(row)
    except csv.Error as error:
        raise MissingColumnError(f"{file} is not a CSV file ({error}).") from error
    return Table(file, header, rows)


def _find_column_index(header: list[str], aliases: Sequence[str], used_indices: Sequence[int] = ()) -> int | None:
    keys = [normalise_column_name(name) for name in header]
    indices = (keys.index(key) for key in map(normalise_column_name, aliases) if key in keys)
    return next((index for index in indices if index not in used_indices), None)


def _check_column_is_unique(file: File, header: list[str], index: int) -> None:
    keys = [normalise_column_name(name) for name in header]
    if keys.count(keys[index]) > 1:
        raise InputError(f"{file} has more than one column named {header[index]}.")


def _find_header(
    file: File, lines: list[str], alias_lists: Sequence[Sequence[str]]
) -> tuple[int, str, list[str], list[int]]:
    """Returns the header's line number, its delimiter, its column names and the indices of the required columns."""
    closest_missing_columns = [aliases[0] for aliases in alias_lists]
    for line_number, line in enumerate(lines[:_MAX_HEADER_LINE], 1):
        for delimiter in _DELIMITERS:
            header = [cell.strip() for cell in next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))]
            indices: list[int] = []
            missing_columns = []
            for aliases in alias_lists:
                if (index := _find_column_index(header, aliases, indices)) is None:
                    missing_columns.append(aliases[0])
                else:
                    indices.append(index)
            if missing_columns:
                closest_missing_columns = min(closest_missing_columns, missing_columns, key=len)
            elif len(header) > 1:
                for index in indices:
                    _check_column_is_unique(file, header, index)
                return line_number, delimiter, header, indices
    raise MissingColumnError(
        f"{file} has no column named {', '.join(closest_missing_columns)}. It must be a UTF-8 CSV file with a header."
    )
