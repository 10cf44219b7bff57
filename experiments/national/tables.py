"""Restores the official codes, and cleans the scraped names, in the `index.csv` files of the drawings' sources."""

import csv
import fnmatch
import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from mlf_kelm_jax._io import csv_table, filesystem
from mlf_kelm_jax.data import _sign_names
from mlf_kelm_jax.errors import InputError

# Model-labelled from the drawings: codes and names that the sources lack or have wrong, and signs that look the same
# although their drawings are not identical. The first row whose glob pattern matches a file applies. An empty cell
# changes nothing, and a code of "-" means that there is none.
_CORRECTIONS_PATH = Path(__file__).with_name("corrections.csv")
# A source wrote each punctuation mark of a code as an underscore. These substitutions restore them, in order.
_VALUE_RULES = ((r"__(\d+)_(\d+)__$", r"[\1.\2]"), (r"__(\d+)__$", r"[\1]"), (r"__.*", ""), ("_", "-"))
_CODE_RULES = {
    "AT": (
        *_VALUE_RULES,
        (r"^(5\d)-", r"\1."),
        (r"^(FKV|WVO)-(.*)", lambda match: f"{match[1]}_{match[2].replace('-', '.')}"),
    ),
    "BE": (("_+", "+"),),
    "DE": (*_VALUE_RULES, (r"^(242|244|274|277|314|325|330|331|350|386)-(\d)\b", r"\1.\2")),
    "PL": (*_VALUE_RULES, (r"^([A-D])-T-", r"\1T-")),
    "NL": ((r"^c22e(\d+)-.*", r"C22e\1"), (r"(?<=\d)[A-F]$", lambda match: match[0].lower())),
    # The MUTCD writes a variant in lower case, and a plaque's P and a side's L or R in upper case.
    "US": ((r"(?<=\d)[A-KM-OQS-Z](?=P?[LR]?$)", lambda match: match[0].lower()),),
    "CH": (),
}
# Where a name goes on with a wiki's advice on tagging, or with a second sentence.
_REMARK = re.compile(
    r"\s*\((?:about \d+m after|tu:)[^)]*\)|(?<=\w{3})\. .*| \* .*|"
    r"(?<=[a-zé]) (?:Voir|Vous|Si|Pour|Le|La|Ce|Cette|Valeur|À|En|Indique|Panneau|Rue|Les|Arrêt|This|If|For|Can)\b.*"
)
# What one source has in place of a name.
_NO_NAME = re.compile(r"NL(-| FRY-| Road sign)|Nederlands verkeersbord.*", re.IGNORECASE)
# A longer name is cut at a word, since it is a table's column and a directory's name.
_MAX_NAME_LENGTH = 80


class Row(NamedTuple):
    """One row of a table for `catalogues.load`."""

    path: Path
    country: str
    code: str
    name: str
    same_as: str


def read_rows(index_paths: Sequence[Path], country: str) -> list[Row]:
    """Returns the cleaned rows of `country`. Drawings with one code get the first one's name, and so are one class."""
    with _CORRECTIONS_PATH.open(encoding="utf-8") as file:
        corrections = list(csv.DictReader(file))
    rows: list[Row] = []
    first_rows: dict[str, Row] = {}
    for index_path in index_paths:
        for cells, *_ in csv_table.read_table(filesystem.File(str(index_path)), "path", "country", "code", "name").rows:
            if cells["country"] != country:
                continue
            path = (index_path.parent / cells["path"]).resolve()
            correction = next((item for item in corrections if fnmatch.fnmatchcase(path.stem, item["file"])), {})
            code = correction.get("code") or restore_code(cells["code"], country)
            name = correction.get("name") or clean_name(cells["name"], code)
            row = Row(path, country, "" if code == "-" else code, name, correction.get("same_as", ""))
            rows.append(first_rows.setdefault(row.code or path.stem, row)._replace(path=path))
    if not rows:
        raise InputError(f"None of {', '.join(map(str, index_paths))} has a row whose country is {country}.")
    return rows


def write_rows(rows: Sequence[Row], path: Path) -> None:
    with path.open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows([Row._fields, *rows])


def restore_code(code: str, country: str) -> str:
    """Returns the official spelling of a source's `code`, or "-" if it is a description and not a code."""
    code = _sign_names.clean_code(code, country)
    for pattern, replacement in _CODE_RULES.get(country, _VALUE_RULES):
        code = re.sub(pattern, replacement, code)
    return code if re.search(r"\d", code) and not re.search("[a-z]{4}", code) else "-"


def clean_name(name: str, code: str) -> str:
    """Returns the first sentence of a scraped `name`, without the sign's code and without remarks."""
    name = re.sub(r"^(?:[A-Z]+-)?\d*[a-z]?(?:/\d+a?)*: ", "", _sign_names.clean_name(name, code)).replace("\xad", "")
    name = name.removeprefix("(sub-panel): ")
    name = _REMARK.sub("", name).rstrip(" .,:")
    if len(name) > _MAX_NAME_LENGTH:
        name = name[:_MAX_NAME_LENGTH].rpartition(" ")[0].rstrip(",") + "…"
    return "" if _NO_NAME.fullmatch(name) else name[:1].upper() + name[1:]
