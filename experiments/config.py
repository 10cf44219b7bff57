"""The settings of one run. The flag definitions in `launch` document each field."""

import dataclasses
from collections.abc import Callable
from pathlib import Path
from typing import Any

from mlf_kelm_jax import cnn, fitting, training
from mlf_kelm_jax._base import validation
from mlf_kelm_jax.data.dataset import ImageFormat
from mlf_kelm_jax.errors import InputError


@dataclasses.dataclass(frozen=True)
class Config:
    """The parsed flags of a run. `flags` holds their raw values, for results.json."""

    workdir: Path
    cache_dir: Path
    dataset: str
    data_dir: Path | None
    belgium_dir: Path | None
    lisa_dir: Path | None
    catalogue_dir: Path | None
    renders: int
    classifier_renders: int
    hard_examples: int
    boundary_examples: int
    scene_dir: Path | None
    font_dir: Path | None
    start: Path | None
    frozen: bool
    blend: float
    synthetic_tracks: int
    image_format: ImageFormat
    network: cnn.Network
    training: training.Settings
    validation_fraction: float
    validation_seed: int
    mirror: bool
    recipe: fitting.Recipe
    hidden_sizes: tuple[int, ...]
    elm_hidden: int
    elm_seeds: int
    flags: dict[str, object]
    overwrite: bool = False

    @classmethod
    def from_flags(cls, options: dict[str, Any]) -> "Config":
        """Builds the settings from the value of each flag."""
        training_options = {field.name: options[field.name] for field in dataclasses.fields(training.Settings)}
        return cls(
            workdir=Path(options["workdir"]).expanduser(),
            cache_dir=Path(options["cache_dir"]).expanduser(),
            dataset=options["dataset"],
            data_dir=_parse_optional_path(options["data_dir"]),
            belgium_dir=_parse_optional_path(options["belgium_dir"]),
            lisa_dir=_parse_optional_path(options["lisa_dir"]),
            catalogue_dir=_parse_optional_path(options["catalogue_dir"]),
            renders=options["renders"],
            classifier_renders=options["classifier_renders"] or options["renders"],
            hard_examples=options["hard_examples"],
            boundary_examples=options["boundary_examples"],
            scene_dir=_parse_optional_path(options["scene_dir"]),
            font_dir=_parse_optional_path(options["font_dir"]),
            start=_parse_optional_path(options["start"]),
            frozen=options["frozen"],
            blend=options["blend"],
            synthetic_tracks=options["synthetic_tracks"],
            image_format=ImageFormat(options["image_size"], options["colour"], options["crop"]),
            network=_make_network(options),
            training=training.Settings(**training_options),
            validation_fraction=options["validation_fraction"],
            validation_seed=options["seed"] if options["validation_seed"] is None else options["validation_seed"],
            mirror=options["mirror"],
            recipe=_make_recipe(options),
            hidden_sizes=_parse_numbers(options, "hidden_sizes", int),
            elm_hidden=options["elm_hidden"],
            elm_seeds=options["elm_seeds"],
            flags=options,
            overwrite=options["overwrite"],
        )

    def __post_init__(self) -> None:
        # Validated here, so that an invalid flag fails before training and not after it.
        if not self.hidden_sizes:
            raise InputError("--hidden_sizes needs at least one value, got none.")
        if bool(self.renders) != bool(self.catalogue_dir):
            raise InputError(
                f"--renders and --catalogue_dir need each other, got --renders={self.renders} and "
                f"--catalogue_dir={self.catalogue_dir}. docs/experiments.md describes the catalogue."
            )
        if self.hard_examples and not (self.catalogue_dir and self.scene_dir):
            raise InputError(
                f"--hard_examples={self.hard_examples} needs --catalogue_dir and --scene_dir, got "
                f"--catalogue_dir={self.catalogue_dir} and --scene_dir={self.scene_dir}."
            )
        if (self.scene_dir or self.font_dir or self.boundary_examples) and not self.hard_examples:
            raise InputError(
                "--scene_dir, --font_dir and --boundary_examples need --hard_examples, got --hard_examples=0."
            )
        if self.blend and not self.catalogue_dir:
            raise InputError(
                "--blend needs --catalogue_dir, since without it the output layer of --start is reinitialised; "
                f"got --blend={self.blend:g}."
            )
        if self.frozen and not self.start:
            raise InputError("--frozen needs --start, the model whose CNN to freeze.")
        validation.check_positive(
            hidden_sizes=min(self.hidden_sizes), elm_hidden=self.elm_hidden, elm_seeds=self.elm_seeds
        )

    @property
    def seed(self) -> int:
        return self.training.seed


def _make_network(options: dict[str, Any]) -> cnn.Network:
    """Returns the CNN of --architecture. A flag that is None keeps the architecture's default."""
    overrides = {
        name: options[name] for name in ("dense_width", "contrast", "transformer") if options[name] is not None
    }
    for name in "widths", "kernel_sizes":
        if options[name] is not None:
            overrides[name] = _parse_numbers(options, name, int)
    return cnn.ARCHITECTURES[options["architecture"]](**overrides)


def _make_recipe(options: dict[str, Any]) -> fitting.Recipe:
    return fitting.Recipe(
        views=options["views"],
        clean=options["clean"],
        metric=options["metric"],
        centres=options["centres"],
        scaling=options["feature_scaling"],
        gammas=_parse_numbers(options, "gammas", float),
        cs=_parse_numbers(options, "cs", float),
        search_rows=options["search_rows"],
        solver=options["solver"],
        seed=options["seed"],
    )


def _parse_optional_path(value: str | None) -> Path | None:
    return Path(value).expanduser() if value else None


def _parse_numbers[Number](options: dict[str, Any], name: str, convert: Callable[[str], Number]) -> tuple[Number, ...]:
    """Converts each item of the list flag `name`."""
    try:
        return tuple(map(convert, options[name]))
    except ValueError:
        raise InputError(f"--{name} takes numbers separated by commas, got {','.join(options[name])}.") from None
