"""Writes a survey's signs as GeoJSON and CSV, and their crops."""

import base64
import io
import itertools
import json
import math
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from mlf_kelm_jax import countries, values
from mlf_kelm_jax._io import atomic, csv_writer
from mlf_kelm_jax.mapping import geodesy
from mlf_kelm_jax.mapping._inventory import Inventory
from mlf_kelm_jax.mapping._search import CROPS_PER_SIGN, Record, Sighting
from mlf_kelm_jax.mapping._video_tracks import format_time
from mlf_kelm_jax.recognizer import Recognizer

# The columns of signs.csv, each with its type in GDAL's sidecar file. All but the coordinates are GeoJSON properties.
COLUMN_TYPES = {
    "id": "Integer",
    "latitude": "CoordY",
    "longitude": "CoordX",
    "name": "String",
    "code": "String",
    "value": "Real",
    "traffic_sign": "String",
    "direction": "Integer",
    "confidence": "Real",
    "unknown": "Integer(Boolean)",
    "position_error_m": "Real",
    "observation_count": "Integer",
    "first_seen": "String",
    "last_seen": "String",
    "parent_id": "Integer",
}
# Seven decimals of a degree are a centimetre.
COORDINATE_DECIMALS = 7

type Row = dict[str, Any]


def generate_rows(inventory: Inventory, model: Recognizer) -> Iterator[Row]:
    """Yields each sign's columns. An unknown sign has its nearest class's name, but no code, value or tag."""
    latitudes, longitudes = np.round(geodesy.convert_to_geodetic(inventory.locations.points), COORDINATE_DECIMALS)
    directions = np.round(np.degrees(inventory.locations.facings)) % 360
    for index, label in enumerate(inventory.labels[:, 0].tolist()):
        is_unknown, parent = bool(inventory.unknown[index]), int(inventory.parents[index])
        value = None if math.isnan(inventory.values[index]) else float(inventory.values[index])
        first_seen, last_seen = (
            None if math.isnan(time) else format_time(time, has_time_zone=bool(inventory.has_time_zone[index]))
            for time in inventory.times[index].tolist()
        )
        yield {
            "id": index + 1,
            "latitude": float(latitudes[index]),
            "longitude": float(longitudes[index]),
            "name": model.class_names[label],
            "code": None if is_unknown else model.get_class_metadata(label).code,
            "value": None if value is None else json.loads(values.format_value(value)),
            "traffic_sign": None if is_unknown else countries.format_osm_tag(model, label, value),
            "direction": None if math.isnan(directions[index]) else int(directions[index]),
            "confidence": round(float(inventory.probabilities[index, 0]), 4),
            "unknown": is_unknown,
            "position_error_m": round(float(inventory.locations.errors[index]), 1),
            "observation_count": int(inventory.view_counts[index]),
            "first_seen": first_seen,
            "last_seen": last_seen,
            "parent_id": parent + 1 if parent >= 0 else None,
        }


def write_geojson(path: Path, rows: Iterable[Row]) -> None:
    """Writes an RFC 7946 FeatureCollection, with one line per sign."""
    with atomic.atomic_write(path) as file:
        file.write(b'{"type": "FeatureCollection", "features": [')
        for index, row in enumerate(rows):
            geometry = {"type": "Point", "coordinates": [row["longitude"], row["latitude"]]}
            properties = {column: value for column, value in row.items() if column not in ("latitude", "longitude")}
            feature = {"type": "Feature", "id": row["id"], "geometry": geometry, "properties": properties}
            file.write((b",\n" if index else b"\n") + json.dumps(feature, allow_nan=False).encode())
        file.write(b"\n]}\n")


def write_csv(path: Path, rows: Iterable[Row]) -> None:
    """Writes the table, and beside it the .csvt file from which GDAL reads the types and the coordinate columns."""
    with atomic.atomic_write(path) as file:
        text_file = io.TextIOWrapper(file, "utf-8", "backslashreplace", newline="")
        csv_writer.write_rows(text_file, list(COLUMN_TYPES), (list(row.values()) for row in rows))
        text_file.detach()
    atomic.write_text(path.with_suffix(".csvt"), ",".join(COLUMN_TYPES.values()) + "\n")


def write_crops(directory: Path, records: Iterable[Record], crop_slots: Mapping[int, tuple[int, int]]) -> None:
    """Writes ID-1.jpg, ID-2.jpg and so on. `crop_slots` has the sign index and the first rank of some sightings."""
    directory.mkdir(exist_ok=True)
    for index, fields in enumerate(itertools.chain.from_iterable(record.sightings for record in records)):
        if index in crop_slots:
            sign_index, first_rank = crop_slots[index]
            for rank, crop in zip(range(first_rank, CROPS_PER_SIGN), Sighting(*fields).crops, strict=False):
                (directory / f"{sign_index + 1}-{rank + 1}.jpg").write_bytes(base64.b64decode(crop))
