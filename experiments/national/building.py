"""Fits each country's classifier as `mlf-kelm fit --drawings` does, and saves it without the CNN."""

import dataclasses
import logging
import tempfile
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from experiments.national import tables
from experiments.reporting import markdown
from mlf_kelm_jax import catalogues, countries, fitting, kelm, own_signs, recognizer
from mlf_kelm_jax.errors import InputError, SolveError
from mlf_kelm_jax.recognizer import _serialization

# The Nyström centres by the number of classes, with linear interpolation in between. A file has one coefficient for
# each pair of a centre and a class, so a large catalogue gets fewer centres per class.
_CENTRES_BY_CLASS_COUNT = {100: 600, 300: 1000, 1200: 1800}
# A file keeps only the negatives that are most similar to its classes. Twice as many flag the same validation crops.
_NEGATIVE_COUNT = 1000
# Rounding the centres and the coefficients to float16 may change a score by at most this.
_MAX_ROUNDING_ERROR = 0.03
_logger = logging.getLogger(__name__)


def build_countries(drawings: Sequence[str], output_dir: str, country: Sequence[str], seed: int) -> str:
    """Writes CODE.npz in `output_dir` for each of `country`, and returns a table of the files in Markdown."""
    index_paths = [path for directory in drawings for path in sorted(Path(directory).rglob("index.csv"))]
    if not index_paths:
        raise InputError(f"There is no index.csv below --drawings={','.join(drawings)}.")
    output_paths = [Path(output_dir, countries.get_model_path(code).name) for code in country]
    rows_by_path = {path: tables.read_rows(index_paths, path.stem) for path in output_paths}
    records = []
    for path, rows in rows_by_path.items():
        model = fit_country(load_catalogue(rows, seed), seed)
        save_country(model, path)
        metadata = model.class_metadata or ()
        counts = (
            len(rows),
            len(model.class_names),
            sum(len(item.alternatives) for item in metadata),
            sum(item.shows_number for item in metadata),
        )
        records.append([path.stem, *(f"{count:,}" for count in counts), f"{path.stat().st_size / 1e6:.1f}"])
    return markdown.format_table(["Country", "Drawings", "Classes", "Alternatives", "With a number", "MB"], records)


def load_catalogue(rows: Sequence[tables.Row], seed: int) -> catalogues.Catalogue:
    """Loads the directory that holds the drawings of `rows`, with `rows` as its table."""
    with tempfile.TemporaryDirectory() as directory:
        table_path = Path(directory, "index.csv")
        tables.write_rows(rows, table_path)
        catalogue = catalogues.load(rows[0].path.parent, code_table=table_path, seed=seed)
    for note in catalogue.notes:
        _logger.info("%s: %s", catalogue.country, note)
    return catalogue


def fit_country(catalogue: catalogues.Catalogue, seed: int) -> recognizer.Recognizer:
    """Returns the recogniser of `catalogue` on the pretrained CNN."""
    base = recognizer.load()
    split, class_names, synthetic = own_signs.with_drawings(catalogue.drawings, base.image_format, seed=seed)
    class_counts, centre_counts = zip(*_CENTRES_BY_CLASS_COUNT.items(), strict=True)
    centre_count = round(np.interp(len(class_names), class_counts, centre_counts))
    recipe = dataclasses.replace(fitting.DRAWN, centres=centre_count, seed=seed)
    model, _ = own_signs.fit(base, split, class_names, recipe, synthetic=synthetic)
    return limit_negatives(catalogues.attach_metadata(model, catalogue))


def limit_negatives(model: recognizer.Recognizer) -> recognizer.Recognizer:
    if model.prototypes is not None:
        negative_vectors = model.prototypes.negative_vectors[:_NEGATIVE_COUNT]
        model = model._replace(prototypes=model.prototypes._replace(negative_vectors=negative_vectors))
    return model


def save_country(model: recognizer.Recognizer, path: Path) -> None:
    """Saves `model` as a head file without its training data, and checks the file's scores at the centres."""
    _serialization.save_head(model._replace(memory=None, negative_features=None), path)
    queries = model.classifier.uncentred()
    error = np.abs(
        kelm.scores(recognizer.load(path).classifier, queries) - kelm.scores(model.classifier, queries)
    ).max()
    _logger.info("%s: float16 changes a score by at most %.4f.", path.stem, error)
    if not error <= _MAX_ROUNDING_ERROR:
        path.unlink()
        raise SolveError(f"Rounding {path} to float16 changes a score by {error:.3f}, over {_MAX_ROUNDING_ERROR}.")
