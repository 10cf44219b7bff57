"""Makes a drawing that shows a number stand for that sign with any number."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence

import numpy as np
import scipy  # It imports its submodules on first use.

from mlf_kelm_jax import values
from mlf_kelm_jax.catalogues._sign import Sign, Template
from mlf_kelm_jax.data import _class_names, _sign_names
from mlf_kelm_jax.recognizer import ClassMetadata

# The drawings with other numbers that a class gets. Each is rendered at least once.
_VARIANT_COUNT = 48
_FINAL_NUMBER = re.compile(r"(.*?)(\d+)[\]_]*")


def find_numbers(signs: Sequence[Sign]) -> None:
    """Sets the `number` of each template, and the `numbers` of each sign.

    In a series such as 274-30, 274-40 and 274-50, the number that ends a code or name also holds for a drawing that the
    reader misses, if half of the drawings show theirs, or if one does and all signs have the same name.
    """
    series = defaultdict(list)
    for sign in signs:
        sign.templates = [template._replace(number=values.find_number(template.image)) for template in sign.templates]
        sign.numbers = frozenset(template.number.value for template in sign.templates if template.number)
        if match := _FINAL_NUMBER.fullmatch(sign.identifier):
            series[match[1]].append((sign, frozenset([float(match[2])])))
    for members in series.values():
        min_match_count = 1 if len({sign.name for sign, _ in members}) == 1 else max(len(members) / 2, 2)
        if sum(sign.numbers == numbers for sign, numbers in members) >= min_match_count:
            for sign, numbers in members:
                sign.numbers = numbers


def group_signs(signs: Sequence[Sign]) -> list[list[Sign]]:
    """Returns the signs that show a number, grouped where their drawings or their labels differ only in it."""
    numbered_signs = [sign for sign in signs if sign.numbers]
    owners = [index for index, sign in enumerate(numbered_signs) for _ in sign.templates]
    numbers = [template.number for sign in numbered_signs for template in sign.templates]
    keys: list[tuple[int, object]] = [
        (owner, group_id)
        for owner, group_id in zip(owners, values.group_numbers(numbers).tolist(), strict=True)
        if group_id >= 0
    ]
    for index, sign in enumerate(numbered_signs):
        code, name = _remove_number(sign)
        keys.append((index, _class_names.normalise_name(code or name)))
        if name != sign.name:
            keys.append((index, _class_names.normalise_name(name)))

    groups = scipy.cluster.hierarchy.DisjointSet(range(len(numbered_signs)))
    first_owners: dict[object, int] = {}
    for owner, key in keys:
        groups.merge(owner, first_owners.setdefault(key, owner))
    return [[numbered_signs[index] for index in sorted(members)] for members in groups.subsets()]


def assign_values(group: list[Sign], group_id: int, *, add_variants: bool, seed: int) -> Sign | None:
    """Sets the metadata of the signs of one group, and gives the class for any number drawings with other numbers.

    A sign keeps its number if its code or its name states it, or if only the number tells it from another sign.

    Returns:
      The new class for the other numbers, if every sign of the group keeps its own and `add_variants` is true.
    """
    drawn_values = {value for sign in group for value in sign.numbers}
    if len(drawn_values) == 1:
        for sign in group:
            if sign.metadata.code:
                plain_code = _sign_names.remove_placeholder(sign.metadata.code, *drawn_values)
                sign.metadata = sign.metadata._replace(code=plain_code)

    general_signs = [sign for sign in group if _remove_number(sign) == (sign.metadata.code, sign.name)]
    if len({sign.numbers for sign in general_signs}) > 1:
        general_signs = [sign for sign in general_signs if len(sign.numbers) > 1]
    for sign in group:
        value = None if sign in general_signs else min(sign.numbers)
        # Signs with one number and no common label differ in something else, so the number cannot choose one.
        value_group = None if len(general_signs) == len(group) else group_id
        sign.metadata = sign.metadata._replace(shows_number=True, value=value, value_group=value_group)
    if not add_variants:
        return None

    stated_values = {sign.metadata.value for sign in group if sign.metadata.value is not None}
    for sign in general_signs:
        sign.templates += _make_variants(sign.templates, stated_values, seed)
    if general_signs:
        return None

    code, name = Counter(map(_remove_number, group)).most_common(1)[0][0]
    # The code of a sign with one number is not that of the others, unless their codes extend it.
    if all(_remove_number(sign)[0] == sign.metadata.code for sign in group):
        code = None
    if not name or name in {sign.name for sign in group if not code}:
        name = f"{name or 'Sign'} with another number"
    variants = _make_variants([template for sign in group for template in sign.templates], stated_values, seed)
    return Sign(name, name, variants, ClassMetadata(code, shows_number=True, value_group=group_id))


def _remove_number(sign: Sign) -> tuple[str | None, str]:
    """Returns the code and the name of `sign` without its number. A sign with several numbers states none."""
    code, (value, *other_values) = sign.metadata.code, sign.numbers
    if other_values:
        return code, sign.name
    stem = code and _sign_names.remove_number_from_code(code, value)
    return stem, stem if stem and sign.name == code else _sign_names.remove_number_from_name(sign.name, value)


def _make_variants(templates: Sequence[Template], excluded_values: set[float], seed: int) -> list[Template]:
    numbered_templates = [(template.path, template.number) for template in templates if template.number]
    if not numbered_templates:
        return []
    counts = np.bincount(np.arange(_VARIANT_COUNT) % len(numbered_templates))
    return [
        Template(image, path)
        for index, ((path, number), count) in enumerate(zip(numbered_templates, counts, strict=False))
        for image in values.make_variants(number, int(count), exclude=excluded_values, seed=seed + index)[0]
    ]
