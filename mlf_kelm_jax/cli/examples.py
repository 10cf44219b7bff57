"""The flags with which `fit` and `add` get their training images: --data_dir, --drawings, or both."""

from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from mlf_kelm_jax._io import contact_sheet, output_paths
from mlf_kelm_jax._io.terminal import escape_controls
from mlf_kelm_jax.cli import output
from mlf_kelm_jax.data import folders
from mlf_kelm_jax.data.dataset import ImageFormat, Split
from mlf_kelm_jax.errors import InputError
from mlf_kelm_jax.recognizer._model import Recognizer, resolve_codes

# `catalogues`, `drawings` and `own_signs` are slow to import, and `add` needs them only with --drawings.
if TYPE_CHECKING:
    from mlf_kelm_jax.catalogues import Catalogue


class TrainingData(NamedTuple):
    """The training images that the flags name.

    Attributes:
      split: the real images, followed by the rendered ones.
      class_names: the name of each label.
      synthetic: (n,) mask of the rendered images.
      entries: the entry of each real image.
      catalogue: the drawings that were rendered, if any.
    """

    split: Split
    class_names: tuple[str, ...]
    synthetic: np.ndarray
    entries: list[folders.Entry[str]]
    catalogue: "Catalogue | None" = None

    def attach_metadata(self, model: Recognizer) -> Recognizer:
        """Returns `model`, which was fitted on these images, with the codes and the numbers of the drawings."""
        if not self.catalogue:
            return model
        from mlf_kelm_jax import catalogues

        return catalogues.attach_metadata(model, self.catalogue)

    def __str__(self) -> str:
        counts = {"image": int(np.sum(~self.synthetic)), "synthetic image": int(np.sum(self.synthetic))}
        return " and ".join(output.format_count(count, noun) for noun, count in counts.items() if count)


class TrainingDataFlags(NamedTuple):
    """The values of the flags. At least one of `data_dir` and `drawings` is set."""

    data_dir: Path | None
    class_names: Path | None
    drawings: Path | None
    code_table: Path | None
    render_sheet: Path | None

    def read(
        self,
        image_format: ImageFormat,
        on_error: folders.OnError,
        seed: int,
        *,
        model: Recognizer | None = None,
        renders: int | None = None,
    ) -> TrainingData:
        """Decodes the images and renders the drawings, `renders` times per class.

        With a `model` to extend, a class may be named by its code in that model.
        """
        self._validate_flags()
        known = model.class_names if model else ()
        split, class_names, entries = None, tuple[str, ...](), []
        if self.data_dir:
            entries = folders.listing(self.data_dir, on_error, class_names=self.class_names, known=known)
            split, class_names, entries = folders.load_with_entries(entries, image_format, on_error)
            class_names = tuple(resolve_codes(model, class_names)) if model else class_names
        if self.drawings:
            from mlf_kelm_jax import catalogues, own_signs

            catalogue = catalogues.load(
                self.drawings, on_error, code_table=self.code_table, known_names=(*known, *class_names), seed=seed
            )
            if model:
                resolved_names = tuple(resolve_codes(model, catalogue.drawings.class_names))
                catalogue = catalogue._replace(drawings=catalogue.drawings._replace(class_names=resolved_names))
            self._report_catalogue(catalogue, image_format, seed)
            templates = catalogue.drawings
            merged = own_signs.with_drawings(templates, image_format, split, class_names, count=renders, seed=seed)
            return TrainingData(*merged, entries, catalogue)
        assert split is not None
        return TrainingData(split, class_names, np.zeros(len(split.labels), bool), entries)

    def _validate_flags(self) -> None:
        if self.class_names and not self.data_dir:
            raise InputError("--class_names applies only with --data_dir. For drawings, use --code_table.")
        if self.code_table and not self.drawings:
            raise InputError("--code_table applies only with --drawings.")
        if not self.render_sheet:
            return
        if not self.drawings:
            raise InputError("--render_sheet applies only with --drawings.")
        if self.render_sheet.resolve().is_relative_to(self.drawings.resolve()):
            raise InputError(f"{self.render_sheet} would be read as a drawing next time. Name another directory.")
        output_paths.validate_output_path(self.render_sheet, contact_sheet.OUTPUT_KIND)

    def _report_catalogue(self, catalogue: "Catalogue", image_format: ImageFormat, seed: int) -> None:
        """Prints the notes of `catalogue`, and saves --render_sheet."""
        if catalogue.notes:
            print(*map(escape_controls, catalogue.notes), sep="\n", end="\n\n", flush=True)
        if self.render_sheet:
            from mlf_kelm_jax.drawings import Drawings, sheet

            # The first drawing of each file in a class is the original. The others derive from it.
            images, labels, class_names, paths = catalogue.drawings
            _, indices = np.unique(
                [f"{label} {path}" for label, path in zip(labels, paths, strict=True)], return_index=True
            )
            originals = Drawings(images[indices], labels[indices], class_names, ())
            contact_sheet.save_image(sheet(originals, image_format, seed=seed), self.render_sheet)
