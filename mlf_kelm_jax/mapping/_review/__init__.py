"""Writes review.html: one page with its style, script and data inline, which loads only the crops beside it."""

import base64
import hashlib
import importlib.resources
import json
import string
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from mlf_kelm_jax import countries
from mlf_kelm_jax._io import atomic
from mlf_kelm_jax.mapping import geodesy
from mlf_kelm_jax.mapping._inventory import Inventory
from mlf_kelm_jax.mapping._sign_files import COLUMN_TYPES, Row
from mlf_kelm_jax.recognizer import Recognizer

_SCRIPT_NAMES = "survey.js", "plot.js", "list.js"
# The track is thinned to about this many points.
_MAX_TRACK_POINT_COUNT = 50_000
# The page replaces this number in a class's tag with a sign's value.
_PLACEHOLDER_VALUE = 987654


def write_page(
    path: Path, rows: Iterable[Row], inventory: Inventory | None, lines: Sequence[np.ndarray], model: Recognizer
) -> None:
    """Writes the page for the `rows` of `inventory`, with the `lines` of ECEF points as the track."""
    signs = [
        [list(row.values()), int(inventory.crop_counts[index]), _list_candidates(inventory, index)]
        for index, row in enumerate(rows)
        if inventory
    ]
    data = {
        # Edits are stored under this key, so that they never apply to the signs of another run.
        "key": hashlib.sha256(json.dumps(signs).encode()).hexdigest()[:16],
        "columns": list(COLUMN_TYPES),
        "classes": [_describe_class(model, label) for label in range(len(model.class_names))],
        "placeholderValue": _PLACEHOLDER_VALUE,
        "signs": signs,
        "lines": _thin_lines(lines),
    }
    script = "\n".join(map(_read_resource, _SCRIPT_NAMES))
    page = string.Template(_read_resource("page.html")).substitute(
        style=_read_resource("page.css"),
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        # Without "<", no name can end the script element.
        data=json.dumps(data, separators=(",", ":")).replace("<", "\\u003c"),
    )
    with atomic.atomic_write(path) as file:
        file.write(page.encode())


def _list_candidates(inventory: Inventory, index: int) -> list[tuple[int, float]]:
    candidates = zip(inventory.labels[index].tolist(), inventory.probabilities[index].round(3).tolist(), strict=True)
    return [(label, probability) for label, probability in candidates if label >= 0]


def _describe_class(model: Recognizer, label: int) -> dict[str, Any]:
    metadata = model.get_class_metadata(label)
    takes_value = metadata.shows_number and metadata.value is None
    return {
        "name": model.class_names[label],
        "code": metadata.code,
        "value": metadata.value,
        "tag": countries.format_osm_tag(model, label, metadata.value),
        "valueTag": countries.format_osm_tag(model, label, _PLACEHOLDER_VALUE) if takes_value else None,
        "takesValue": takes_value,
        "identical": [alternative.name for alternative in metadata.alternatives],
    }


def _thin_lines(lines: Sequence[np.ndarray]) -> list[list[list[float]]]:
    """Returns each line as longitude and latitude pairs."""
    step = sum(map(len, lines)) // _MAX_TRACK_POINT_COUNT + 1
    thinned_lines = (np.r_[line[:-1:step], line[-1:]] for line in lines if len(line))
    return [np.column_stack(geodesy.convert_to_geodetic(line)[::-1]).round(6).tolist() for line in thinned_lines]


def _read_resource(name: str) -> str:
    return importlib.resources.files(__name__).joinpath(name).read_text("utf-8")
