"""Measures a pretrained recogniser on synthetic non-signs and unusual signs that no training run has seen.

  python -m experiments.robustness --catalogue_dir=CATALOGUE --scene_dir=GTSDB --font_dir=UNSEEN_FONTS

The backgrounds come from GTSDB's validation scenes. It also reports how well the projection that `mlf-kelm fit` reuses
separates the drawings of --catalogue_dir.
"""

from collections.abc import Sequence
from pathlib import Path

from absl import flags

from experiments import launch, pipeline
from experiments.detection import data
from experiments.diagnostics import robustness
from experiments.pretraining import catalogue, hard_examples
from mlf_kelm_jax import recognizer
from mlf_kelm_jax.errors import InputError


def main(arguments: Sequence[str] | None = None) -> None:
    flag_set = launch.Flags()
    add = flag_set.add
    add(flags.DEFINE_string, "model", None, "Model file of a run with --catalogue_dir. Default: the pretrained model.")
    add(flags.DEFINE_string, "catalogue_dir", None, "Directory of sign drawings.", required=True)
    add(flags.DEFINE_string, "scene_dir", None, "GTSDB's directory.", required=True)
    add(flags.DEFINE_string, "font_dir", None, "Directory of the only typefaces to use. Default: the built-in ones.")
    add(flags.DEFINE_string, "cache_dir", "~/.cache/mlf-kelm-jax", "Directory for rasterised drawings.")
    add(flags.DEFINE_integer, "count", 4000, "Hard examples to measure.", lower_bound=1)
    add(flags.DEFINE_integer, "templates", 1000, "Drawings to separate.", lower_bound=1)
    launch.main(__doc__, flag_set, _measure_model, arguments, to_resume="", use_compilation_cache=True)


def _measure_model(options: launch.Options) -> str:
    model = recognizer.load(options["model"]) if options["model"] else recognizer.load()
    if not model.general:
        raise InputError(f"--model={options['model']} is not pretrained on a catalogue.")
    catalogue_dir, scene_dir, cache_dir = (
        Path(options[name]).expanduser() for name in ("catalogue_dir", "scene_dir", "cache_dir")
    )
    typefaces = hard_examples.list_typefaces(None)
    if options["font_dir"]:
        typefaces = hard_examples.list_font_files(Path(options["font_dir"]).expanduser())
    scenes = data.load_splits(scene_dir, pipeline.SCENE_VALIDATION_FRACTION)["validation"]
    sources = hard_examples.Sources(hard_examples.crop_scenes(scenes), typefaces)
    templates = catalogue.load_templates(catalogue_dir, model.class_names, cache_dir)
    examples = hard_examples.generate_examples(
        sources, templates, model.image_format, count=options["count"], seed=robustness.EXAMPLE_SEED
    )
    separation = robustness.measure_separation(model, templates, options["templates"])
    table = robustness.measure_examples(model, examples)
    return f"In percent:\n\n{table}\n\nRenders matched to their own drawing: {100 * separation:.1f}"


if __name__ == "__main__":
    main()
