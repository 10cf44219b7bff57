"""`mlf-kelm edit`."""

import collections
from pathlib import Path

from mlf_kelm_jax import mending
from mlf_kelm_jax._io.terminal import escape_controls
from mlf_kelm_jax.cli import destinations
from mlf_kelm_jax.cli.output import format_label_table
from mlf_kelm_jax.errors import InputError


def run(
    on_error: object,
    model: Path | None,
    output: Path | None,
    overwrite: bool,
    rename: list[list[str]],
    remove: list[str],
) -> None:
    """Saves a copy of a model with classes removed and then renamed, and prints the labels if they changed."""
    if not (rename or remove):
        raise InputError("edit needs at least one --rename OLD NEW or --remove NAME.")
    for old_name, count in collections.Counter(old_name for old_name, _ in rename).items():
        if count > 1:
            raise InputError(f"--rename gives the class {old_name!r} {count} new names.")
    old_model, output_path = destinations.load_source_model(model, output, "edited", overwrite=overwrite)
    new_model = mending.rename(mending.remove(old_model, remove), dict(rename))
    destinations.save_model(new_model, output_path, overwrite=overwrite)

    print(escape_controls(f"Saved {output_path}: {len(new_model.class_names)} classes."))
    if len(new_model.class_names) < len(old_model.class_names):
        print("The labels have been renumbered.")
        print(f"\n{format_label_table(new_model.class_names)}")
