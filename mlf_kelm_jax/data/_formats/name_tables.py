"""Files that map class ids to class names: a CSV table, YOLO's data.yaml, or a text file with one name per line."""

import logging
import re
from collections import Counter
from collections.abc import Sequence

from mlf_kelm_jax._io import csv_table, filesystem
from mlf_kelm_jax._io.csv_table import MissingColumnError, Row
from mlf_kelm_jax._io.filesystem import Directory, File
from mlf_kelm_jax.data import _class_names
from mlf_kelm_jax.data._records import Entry
from mlf_kelm_jax.errors import InputError

_ID = "ClassId"
_NAME = "Name"
_ID_ALIASES = (_ID, "class", "label", "label id", "category id", "class number", "id", "code", "index", "folder")
_NAME_ALIASES = (_NAME, "sign name", "class name", "label name", "category name", "description", "meaning", "sign")
# A line such as "14: Stop". A comma before a digit is a decimal comma in a name.
_LINE_WITH_ID = re.compile(r"(\d+) *(?:[;:\t]|,(?!\d)) *(.+)")
# A line such as "14 Stop". A number with a unit, as in "30 km/h", is part of the name.
_LINE_WITH_NUMBER = re.compile(r"(\d+)\.? (?!(?:km|kmh|kph|mph|m|t|ft)\b|%)\D", re.IGNORECASE)
_CLASS_COUNT = re.compile(r"[0-9]{1,5}")
# A larger CSV file is not examined as a table of class names, since it may take long to parse.
_MAX_TABLE_BYTES = 200_000
_log = logging.getLogger(__name__)


def read_class_names(file: File) -> dict[str, str]:
    """Returns the class names by normalised id. Classes that share a name get their id after it.

    Raises:
      MissingColumnError: the file is not a table of class names.
      InputError: an id has two names.
    """
    return _index_names(_read_rows(file))


def make_names_unique(names_by_id: dict[str, str]) -> dict[str, str]:
    """Returns `names_by_id` with the id after each name that several classes share."""

    def get_name_key(name: str) -> str:
        return name if name == _class_names.UNNAMED else _class_names.normalise_name(name)  # It is not "Unknown".

    name_counts = Counter(map(get_name_key, names_by_id.values()))
    return {
        class_id: f"{name} ({class_id})" if name_counts[get_name_key(name)] > 1 else name
        for class_id, name in names_by_id.items()
    }


def rename_labels(entries: list[Entry[str]], file: File) -> list[Entry[str]]:
    """Returns `entries` with each label replaced by the name that `file` gives it."""
    names = read_class_names(file)
    class_ids = {entry.label: _class_names.normalise_name(entry.label) for entry in entries}
    if missing_labels := sorted(label for label, class_id in class_ids.items() if class_id not in names):
        raise InputError(f"{file} has no name for the class {_class_names.format_examples(missing_labels)}.")
    return [entry._replace(label=names[class_ids[entry.label]]) for entry in entries]


def check_no_unused_table(source: Directory | File, entries: Sequence[Entry[str]], known: Sequence[str]) -> None:
    """Raises if the labels are all numbers, and a CSV file in or just above the source's directory names them all.

    The numbers would otherwise be taken for names, or for a model's class indices. If none of the file's names is among
    the `known` classes of a model, the numbers are all that can match that model, so the file only gets a note.
    """
    labels = set(map(_class_names.normalise_name, {entry.label for entry in entries}))
    if not all(label.isdecimal() for label in labels):
        return
    directory = source if isinstance(source, Directory) else source.directory
    for file in directory.list_files(max_depth=0) + directory.parent.list_files(max_depth=0):
        names = _read_if_name_table(file)
        if not labels <= names.keys() or all(name.isdecimal() for name in names.values()):
            continue
        known_names = set(map(_class_names.normalise_name, known))
        if not known or known_names & set(map(_class_names.normalise_name, names.values())):
            raise InputError(
                f"The classes of {source} are numbers, and {file} has names for them. To use those names, give that "
                "file as --class_names. To keep the numbers, move it away."
            )
        _log.warning("Note: %s is not used. To name the classes by it, give it as --class_names.", file)


def _index_names(rows: Sequence[Row]) -> dict[str, str]:
    rows_by_id: dict[str, Row] = {}
    for row in rows:
        first_row = rows_by_id.setdefault(_class_names.normalise_name(row.get_text(_ID)), row)
        if first_row.get_text(_NAME) != row.get_text(_NAME):
            raise row.make_error(f"the class {row.get_text(_ID)} was given another name above")
    names = make_names_unique({row.get_text(_ID): row.get_text(_NAME) for row in rows_by_id.values()})
    return dict(zip(rows_by_id, names.values(), strict=True))


def _read_if_name_table(file: File) -> dict[str, str]:
    """Returns `read_class_names` of a small CSV table of names, and an empty dict for any other file."""
    if filesystem.get_suffix(file.name) not in (".csv", ".tsv"):
        return {}
    try:
        if len(file.read(_MAX_TABLE_BYTES + 1)) > _MAX_TABLE_BYTES:
            return {}
        # The table that `predict` writes has `label` and `name` too, but they are a model's.
        table = csv_table.read_table(file, _ID_ALIASES, _NAME_ALIASES)
        return {} if table.find_column("path") else _index_names(table.rows)
    except InputError:
        return {}


def _read_rows(file: File) -> list[Row]:
    suffix = filesystem.get_suffix(file.name)
    if suffix in (".yaml", ".yml"):
        return _read_yaml_rows(file)
    try:
        return csv_table.read_table(file, _ID_ALIASES, _NAME_ALIASES).rows
    except MissingColumnError:
        if suffix not in (".txt", ".names", ".labels"):
            raise
    return _read_text_rows(file)


def _read_yaml_rows(file: File) -> list[Row]:
    """Reads the key `names`, which is a list or a mapping from ids. With only `nc`, the indices are the names."""
    import yaml

    try:
        content = yaml.load(file.read(), yaml.BaseLoader)  # It makes only strings, so `no` and `1.10` stay names.
    except (yaml.YAMLError, RecursionError) as error:
        raise MissingColumnError(f"{file} is not valid YAML: {' '.join(str(error).split())}") from error
    names = content.get("names") if isinstance(content, dict) else None
    if names is None and isinstance(content, dict) and _CLASS_COUNT.fullmatch(str(content.get("nc"))):
        names = list(map(str, range(int(content["nc"]))))
    if isinstance(names, list):
        names = dict(enumerate(names))
    if not isinstance(names, dict) or not all(isinstance(name, str) for name in names.values()):
        raise MissingColumnError(f"{file} has no list of the classes under `names`.")
    return [Row({_ID: str(class_id), _NAME: name.strip()}, file, class_id, "class") for class_id, name in names.items()]


def _read_text_rows(file: File) -> list[Row]:
    """Reads one name per line. The ids count from 0, unless every line starts with its id."""
    lines = [line.strip() for line in file.read_text().rstrip().splitlines()]
    matches = [_LINE_WITH_ID.fullmatch(line) for line in lines]
    numbers = [int(match[1]) for line in lines if (match := _LINE_WITH_NUMBER.match(line))]
    if all(matches):
        ids_and_names = [(match[1], match[2]) for match in matches if match]
    elif len(numbers) == len(lines) and min(numbers) <= len(lines):  # Larger numbers, as in "30 zone", are no indices.
        raise InputError(
            f"In {file}, the number that starts each line may be the class's id or part of its name. "
            "Save it as a CSV file with the columns ClassId and Name."
        )
    else:
        ids_and_names = [(str(index), line) for index, line in enumerate(lines)]
    return [
        Row({_ID: class_id, _NAME: name}, file, line_number)
        for line_number, (class_id, name) in enumerate(ids_and_names, 1)
    ]
