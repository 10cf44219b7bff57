"""Reads the table that gives a catalogue's drawings their codes and names."""

import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from mlf_kelm_jax._io import csv_table, filesystem
from mlf_kelm_jax.catalogues._sign import Sign
from mlf_kelm_jax.data import _class_names, _sign_names
from mlf_kelm_jax.errors import InputError

# The aliases of each column, in order of precedence.
_CODE_COLUMN = ("code", "sign code", "official code")
_NAME_COLUMN = ("name", "sign name", "meaning", "title", "description")
_PATH_COLUMN = ("path", "file", "file name", "drawing", "image")
# The name of a table that may be above the drawings' directory, because it lists several catalogues.
_SHARED_TABLE_NAME = "index.csv"
_TABLE_SUFFIXES = (".csv", ".tsv")


class Entry(NamedTuple):
    """What a table says about one sign. `same_as` is the code of another sign that looks the same."""

    code: str | None
    name: str | None
    country: str | None
    same_as: str | None


def find_table(root: Path, signs: Sequence[Sign]) -> Path | None:
    """Returns the CSV file in `root` or else, if it lists the drawings by path, the `index.csv` above `root`."""
    if not root.is_dir():
        return None
    table_paths = [path for path in _list_tables(root) if path.name.lower() == _SHARED_TABLE_NAME or _has_codes(path)]
    if len(table_paths) > 1:
        names = _class_names.format_examples([path.name for path in table_paths])
        raise InputError(f"{root} has more than one table of codes: {names}. Choose one with --code_table.")
    if table_paths:
        return table_paths[0]
    drawing_paths = {template.path.resolve() for sign in signs for template in sign.templates}
    for path in _list_tables(root.resolve().parent):
        if path.name.lower() == _SHARED_TABLE_NAME and _has_codes(path, _PATH_COLUMN):
            rows = _read_table(path, _PATH_COLUMN).rows
            if any(_resolve_path(row, _PATH_COLUMN[0]) in drawing_paths for row in rows):
                return path
    return None


def read_entries(table_path: Path, signs: Sequence[Sign]) -> dict[Sign, Entry]:
    """Returns the entry of each of `signs` that the table lists, by its path, its file name or its code."""
    table = _read_table(table_path)
    path_column = table.find_column(*_PATH_COLUMN)
    columns = [table.find_column(*aliases) for aliases in (_CODE_COLUMN, _NAME_COLUMN, ["country"], ["same_as"])]

    def get_file_name(row: csv_table.Row) -> str:
        if not path_column or not row.cells[path_column]:
            return csv_table.unescape_formula(row.cells[_CODE_COLUMN[0]])
        name = PurePosixPath(row.cells[path_column].replace("\\", "/")).name
        return re.sub(r"\.(svgz?|png|jpe?g|gif|webp|bmp|tiff?)$", "", name, flags=re.IGNORECASE)

    rows_by_path = _group_rows(table.rows, lambda row: path_column and _resolve_path(row, path_column))
    rows_by_name = _group_rows(table.rows, get_file_name)
    rows_by_key = _group_rows(table.rows, lambda row: _class_names.normalise_name(get_file_name(row)))
    sign_names = {name for sign in signs for name in (sign.file_name, sign.templates[0].path.stem)}

    entries: dict[Sign, Entry] = {}
    for sign in signs:
        paths = [template.path for template in sign.templates]
        rows = (
            [row for path in paths for row in rows_by_path[path.resolve()]]
            or rows_by_name[sign.file_name]
            or [row for path in paths for row in rows_by_name[path.stem]]
            # A row that spells another drawing's name exactly belongs to that drawing.
            or [
                row
                for row in rows_by_key[_class_names.normalise_name(sign.file_name)]
                if get_file_name(row) not in sign_names
            ]
        )
        for row in rows:
            entry = _parse_entry(row, columns)
            if entries.setdefault(sign, entry) != entry:
                raise row.make_error(f"{sign.file_name} already has another code or name, in line {rows[0].position}")
    if not entries:
        raise InputError(
            f"{table_path} lists none of the drawings, such as {signs[0].file_name}. Its column "
            f"{path_column or _CODE_COLUMN[0]} must hold their file names."
        )
    return entries


def _list_tables(directory: Path) -> list[Path]:
    children = filesystem.walk(directory.as_posix(), filesystem.ignore_error, depth=1)
    return [
        Path(path) for path, is_directory in children if not is_directory and path.lower().endswith(_TABLE_SUFFIXES)
    ]


def _read_table(path: Path, *other_columns: Sequence[str]) -> csv_table.Table:
    return csv_table.read_table(filesystem.File(path.as_posix()), _CODE_COLUMN, *other_columns)


def _has_codes(path: Path, *other_columns: Sequence[str]) -> bool:
    try:
        _read_table(path, *other_columns)
    except csv_table.MissingColumnError:
        return False
    return True


def _resolve_path(row: csv_table.Row, column: str) -> Path:
    return Path(row.file.directory.path, row.cells[column].replace("\\", "/").replace("\0", "")).resolve()


def _group_rows(
    rows: Sequence[csv_table.Row], get_key: Callable[[csv_table.Row], object]
) -> dict[object, list[csv_table.Row]]:
    groups = defaultdict(list)
    for row in rows:
        groups[get_key(row)].append(row)
    return groups


def _parse_entry(row: csv_table.Row, columns: Sequence[str | None]) -> Entry:
    code, name, country, same_as = (
        csv_table.unescape_formula(row.get_text(column)) if column and row.cells[column] else "" for column in columns
    )
    country = _class_names.normalise_name(country).upper()
    if not re.fullmatch("([A-Z]{2})?", country):
        raise row.make_error(f"country is {country!r}, which is not a two-letter code such as FR")
    code, same_as = _sign_names.clean_code(code, country), _sign_names.clean_code(same_as, country)
    return Entry(code or None, _sign_names.clean_name(name, code) or None, country or None, same_as or None)
