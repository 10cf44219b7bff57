"""BelgiumTSC (Timofte and Van Gool, 2011): 62 classes, grouped by pole."""

from pathlib import Path

from mlf_kelm_jax.data import _benchmark_files, _records
from mlf_kelm_jax.data.dataset import Dataset, ImageFormat, Split
from mlf_kelm_jax.errors import InputError

__all__ = ["CLASS_NAMES", "TO_GTSRB", "load"]

# The publishers number the classes and do not name them.
CLASS_NAMES = tuple(f"Belgian class {label}" for label in range(62))

# Model-labelled, from images of each class. Class 8 means the same as GTSRB's 29 but shows a rider.
TO_GTSRB = {
    **{0: 22, 2: 23, 3: 19, 4: 20, 5: 21, 7: 28, 8: 29, 10: 25, 11: 26, 13: 18, 16: 24},
    **{17: 11, 19: 13, 21: 14, 22: 17, 25: 16, 28: 15, 31: 9, 34: 35, 36: 36, 37: 40, 61: 12},
}

# One class for all speed limits: GTSRB neither lacks it nor has a single match.
SPEED_LIMITS = CLASS_NAMES[32]

# The published tables swap the axes: their X is the row.
_CORNER_COLUMNS = ("Roi.Y1", "Roi.X1", "Roi.Y2", "Roi.X2")


def load(data_dir: str | Path, image_format: ImageFormat, *, cache_dir: Path | None = None) -> Dataset:
    """Reads a directory with `Training/` and `Testing/`, or with the two published zips."""
    with _benchmark_files.open_tree(Path(data_dir), archive_pattern=r"belgiumtsc[^/]*\.zip") as tree:

        def load_split(name: str) -> Split:
            entries = []
            for table in _benchmark_files.find_class_tables(tree, name.lower()):
                entries += _benchmark_files.read_entries(
                    tree, table, class_count=len(CLASS_NAMES), corner_columns=_CORNER_COLUMNS
                )
            if not entries:
                raise InputError(f"{data_dir} has no images in {name}/000CC/ and no BelgiumTSC_{name}.zip.")
            return _records.decode_entries(entries, image_format, cache_dir)

        return Dataset("BelgiumTSC", load_split("Training"), load_split("Testing"), CLASS_NAMES)
