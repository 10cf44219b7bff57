"""The second half of `map`: from the records of all inputs to the output files."""

import logging
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np

from mlf_kelm_jax.mapping import _inventory, _review, _sign_files, _tables, _views, association
from mlf_kelm_jax.mapping._preflight import Inputs
from mlf_kelm_jax.mapping._search import Record
from mlf_kelm_jax.recognizer import Recognizer

_logger = logging.getLogger(__name__)


def write_survey(
    output_directory: Path,
    read_records: Callable[[], Iterator[Record]],
    inputs: Inputs,
    model: Recognizer,
    field_of_view: float | None,
) -> tuple[int, int]:
    """Writes all files of `map`, and returns the numbers of signs and of unknown ones."""
    tables = _tables.collect_tables(read_records(), inputs.paths)
    views, lines = _views.locate_views(tables, inputs.video_tracks, field_of_view)
    located_count = len(np.unique(views.identities.tracks)) if views else 0
    if unlocated_count := len(tables.sightings.scores) - located_count:
        _logger.warning(
            "Note: %d of the signs in video were seen only without a GPS fix, and are omitted.", unlocated_count
        )
    inventory, crop_slots = None, dict[int, tuple[int, int]]()
    if views:
        view_signs = association.associate_views(views.poses, views.rays, views.identities)
        inventory, crop_slots = _inventory.build_inventory(views, view_signs, tables.sightings)

    def generate_rows() -> Iterator[_sign_files.Row]:
        return _sign_files.generate_rows(inventory, model) if inventory else iter(())

    _sign_files.write_crops(output_directory / "crops", read_records(), crop_slots)
    _sign_files.write_csv(output_directory / "signs.csv", generate_rows())
    _review.write_page(output_directory / "review.html", generate_rows(), inventory, lines, model)
    _sign_files.write_geojson(output_directory / "signs.geojson", generate_rows())
    return (len(inventory.unknown), int(inventory.unknown.sum())) if inventory else (0, 0)
