"""The stages from a directory of drawings to the classes of a fit."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from mlf_kelm_jax import drawings, values
from mlf_kelm_jax._io import filesystem
from mlf_kelm_jax.catalogues import _duplicates, _numbers, _parts, _table
from mlf_kelm_jax.catalogues._sign import Sign, Template
from mlf_kelm_jax.data import _class_names
from mlf_kelm_jax.errors import InputError
from mlf_kelm_jax.fitting import _refitting
from mlf_kelm_jax.recognizer import ClassMetadata, Recognizer

# A bare sign within this distance of another class's drawing is that class. See `_duplicates.compute_descriptor`.
_MAX_SAME_SIGN_DISTANCE = 0.08
# The same if both show a number, which may differ.
_MAX_SAME_NUMBERED_SIGN_DISTANCE = 0.15
# A note names at most this many signs.
_MAX_LISTED_SIGNS = 12


class Catalogue(NamedTuple):
    """The classes of a directory of drawings.

    Attributes:
      drawings: what to render, for `own_signs.with_drawings`. It includes bare signs and signs with other numbers.
      class_metadata: one item for each of `drawings.class_names`.
      country: the code in the table's `country` column, if all drawings have the same.
      notes: sentences that say how the classes differ from the files.
    """

    drawings: drawings.Drawings
    class_metadata: tuple[ClassMetadata, ...]
    country: str | None
    notes: tuple[str, ...]


def load(
    directory: str | Path,
    on_error: filesystem.OnError = filesystem.fail,
    *,
    code_table: str | Path | None = None,
    known_names: Sequence[str] = (),
    seed: int = 0,
) -> Catalogue:
    """Reads drawings as `mlf-kelm fit --drawings` does.

    Signs with identical drawings become one class. A drawing with a plate or a backing board also stands for the bare
    sign, and one that shows a number stands for that sign with any number.

    Args:
      directory: as in `drawings.load`.
      on_error: as in `drawings.load`.
      code_table: a CSV file of codes and names. By default, the one in `directory` or an `index.csv` above it, if any.
      known_names: the other classes of the fit or the model. A sign whose name, code or file name is one of them joins
        that class. If one has no drawing, it might be a sign with another number, so no other numbers are drawn.
      seed: selects the other numbers.

    Raises:
      InputError: if there is no usable drawing, or the table is malformed, contradicts itself or lists no drawing.

    Example:
      >>> import pathlib, tempfile
      >>> from mlf_kelm_jax import catalogues
      >>> with tempfile.TemporaryDirectory() as directory:
      ...     disc = '<svg viewBox="0 0 10 10"><circle cx="5" cy="5" r="4" fill="blue"/></svg>'
      ...     for name, text in {"D1.svg": disc, "D1b.svg": disc, "index.csv": "code,name\\nD1,Disc"}.items():
      ...         _ = pathlib.Path(directory, name).write_text(text)
      ...     catalogue = catalogues.load(directory)
      >>> catalogue.drawings.class_names, catalogue.class_metadata[0].code, catalogue.class_metadata[0].alternatives
      (('Disc',), 'D1', (Alternative(code=None, name='D1b'),))
    """
    root = Path(directory).expanduser()
    loaded = drawings.load(root, on_error)
    signs = [Sign(name, name, []) for name in loaded.class_names]
    for image, label, path in zip(loaded.images, loaded.labels, loaded.paths, strict=True):
        signs[label].templates.append(Template(image, path))

    notes: list[str] = []
    table_path = Path(code_table).expanduser() if code_table else _table.find_table(root, signs)
    entries = _table.read_entries(table_path, signs) if table_path else {}
    if table_path:
        notes.append(f"Codes and names are from {table_path}.")
        notes += _describe_signs("It has no row for", [sign for sign in signs if sign not in entries])
    signs = _apply_entries(signs, entries)
    has_undrawn_class = _join_known_classes(signs, known_names)
    signs = _duplicates.merge_identical_drawings(_merge_same_as(signs, entries))
    notes += [
        f"{', '.join(other.code or other.name for other in sign.metadata.alternatives)} and {sign.identifier} look the "
        f"same, so they are reported as {sign.identifier}."
        for sign in signs
        if sign.metadata.alternatives
    ]

    _numbers.find_numbers(signs)
    groups = _numbers.group_signs(signs)
    notes += _describe_signs("Also fitted without the plate or the board:", _add_bare_signs(signs, groups))
    for group_id, group in enumerate(groups):
        if new_sign := _numbers.assign_values(group, group_id, add_variants=not has_undrawn_class, seed=seed):
            signs.append(new_sign)
    general_signs = [sign for sign in signs if sign.metadata.shows_number and sign.metadata.value is None]
    notes += _describe_signs("These stand for any number, which is reported as the value:", general_signs)

    _make_names_unique(signs)
    countries = {entry.country for entry in entries.values()}
    return _build_catalogue(signs, countries.pop() if len(countries) == 1 else None, notes)


def attach_metadata(model: Recognizer, catalogue: Catalogue) -> Recognizer:
    """Returns `model`, which was fitted on or extended by `catalogue.drawings`, with the catalogue's metadata.

    A class that already has metadata keeps it. So does a model that has a country. A class that shows a number is no
    longer flagged for resembling the same sign with another number.
    """
    old_metadata = [model.get_class_metadata(label) for label in range(len(model.class_names))]
    first_group_id = max((item.value_group + 1 for item in old_metadata if item.value_group is not None), default=0)
    all_names, labels = _class_names.encode_names(catalogue.drawings.class_names, known=model.class_names)
    if missing_names := all_names[len(model.class_names) :]:
        raise InputError(f"catalogue has the class {missing_names[0]!r}, which model lacks. Fit the model on it first.")

    class_metadata = old_metadata.copy()
    for label, item in zip(labels, catalogue.class_metadata, strict=True):
        if old_metadata[label] == ClassMetadata():
            value_group = None if item.value_group is None else first_group_id + item.value_group
            class_metadata[label] = item._replace(value_group=value_group)
    if class_metadata == old_metadata:
        return model
    model = model._replace(class_metadata=tuple(class_metadata), country=model.country or catalogue.country)
    return _refitting.remove_own_negatives(model)


def _apply_entries(signs: Sequence[Sign], entries: dict[Sign, _table.Entry]) -> list[Sign]:
    """Sets the codes and the names. Signs with the same code and name are designs of one class, and are joined."""
    signs_by_key: dict[object, Sign] = {}
    for sign in signs:
        entry = entries.get(sign)
        if entry:
            sign.name, sign.metadata = entry.name or entry.code or sign.name, ClassMetadata(entry.code)
        first_sign = signs_by_key.setdefault(entry if entry and entry.code else sign, sign)
        if first_sign is not sign:
            first_sign.templates += sign.templates
    return list(signs_by_key.values())


def _join_known_classes(signs: Sequence[Sign], known_names: Sequence[str]) -> bool:
    """Gives signs the spelling of their known class, and returns whether a known class has no sign."""
    free_names = {_class_names.normalise_name(name): name for name in known_names}
    unique_names = _get_unique_names(signs)
    for spellings in [sign.file_name for sign in signs], [sign.identifier for sign in signs], unique_names:
        for sign, spelling in zip(signs, spellings, strict=True):
            if not sign.is_known and (name := free_names.pop(_class_names.normalise_name(spelling), None)):
                sign.name, sign.is_known = name, True
    return bool(free_names)


def _merge_same_as(signs: Sequence[Sign], entries: dict[Sign, _table.Entry]) -> list[Sign]:
    """Moves the drawings of each sign that has a `same_as` to the sign with that code."""
    same_as_codes = {sign: entries[sign].same_as for sign in signs if sign in entries and entries[sign].same_as}
    targets = {sign.metadata.code: sign for sign in signs if sign not in same_as_codes}
    for sign, code in same_as_codes.items():
        if code not in targets:
            raise InputError(
                f"The same_as of {sign.identifier} is {code!r}, which is not the code of a drawing without a same_as."
            )
        targets[code].templates += sign.templates
        targets[code].add_alternative(sign)
    return [sign for sign in signs if sign not in same_as_codes]


def _add_bare_signs(signs: Sequence[Sign], groups: Sequence[Sequence[Sign]]) -> list[Sign]:
    """Adds each sign without its plate or board to its class, unless another class looks so. Returns those classes."""
    bare_templates = [
        (sign, Template(image, template.path, template.number and values.find_number(image)))
        for sign in _duplicates.sort_plainest_first(signs)
        for template in sign.templates
        if (image := _parts.extract_bare_sign(template.image)) is not None
    ]
    if not bare_templates:
        return []
    owners = [sign for sign in signs for _ in sign.templates]
    descriptors = [_duplicates.compute_descriptor(template.image) for sign in signs for template in sign.templates]
    groups_by_sign = {sign: group for group in groups for sign in group}
    extended_signs = []
    for sign, template in bare_templates:
        descriptor, group = _duplicates.compute_descriptor(template.image), groups_by_sign.get(sign, [sign])
        distances = np.linalg.norm(np.array(descriptors) - descriptor, axis=1)
        both_show_numbers = [sign in groups_by_sign and owner in groups_by_sign for owner in owners]
        max_distances = np.where(both_show_numbers, _MAX_SAME_NUMBERED_SIGN_DISTANCE, _MAX_SAME_SIGN_DISTANCE)
        if all(owners[index] in group for index in np.flatnonzero(distances <= max_distances)):
            sign.templates.append(template)
            owners.append(sign)
            descriptors.append(descriptor)
            extended_signs.append(sign)
    return list(dict.fromkeys(extended_signs))


def _get_unique_names(signs: Sequence[Sign]) -> list[str]:
    """Returns the names of `signs`, with the code or the file name appended to those that are not unique."""
    names = [sign.name for sign in signs]
    for suffixes in [sign.metadata.code for sign in signs], [sign.file_name for sign in signs], range(len(signs)):
        name_counts = Counter(map(_class_names.normalise_name, names))
        for index, (sign, suffix) in enumerate(zip(signs, suffixes, strict=True)):
            is_ambiguous = name_counts[_class_names.normalise_name(names[index])] > 1
            if is_ambiguous and not sign.is_known and suffix not in (None, sign.name):
                names[index] = f"{sign.name} ({suffix})"
    return names


def _make_names_unique(signs: Sequence[Sign]) -> None:
    for sign, name in zip(signs, _get_unique_names(signs), strict=True):
        sign.name = name


def _describe_signs(introduction: str, signs: Sequence[Sign]) -> list[str]:
    """Returns one sentence that lists `signs`, or none if there are none."""
    identifiers = [sign.identifier for sign in signs]
    return [f"{introduction} {_class_names.format_examples(identifiers, _MAX_LISTED_SIGNS)}."] if signs else []


def _build_catalogue(signs: Sequence[Sign], country: str | None, notes: Sequence[str]) -> Catalogue:
    signs = sorted(signs, key=lambda sign: _class_names.get_natural_sort_key(sign.name))
    templates = [template for sign in signs for template in sign.templates]
    class_drawings = drawings.Drawings(
        images=np.stack([template.image for template in templates]),
        labels=np.repeat(np.arange(len(signs), dtype=np.int32), [len(sign.templates) for sign in signs]),
        class_names=tuple(sign.name for sign in signs),
        paths=tuple(template.path for template in templates),
    )
    return Catalogue(class_drawings, tuple(sign.metadata for sign in signs), country, tuple(notes))
