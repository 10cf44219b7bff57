import ast
import operator
import re
from pathlib import Path

import pytest

import experiments
from experiments import launch
from mlf_kelm_jax import cnn
from mlf_kelm_jax.errors import InputError

RECOGNIZER_FLAGFILES = [
    Path(experiments.__file__).parent / f"flags/{name}.flags" for name in ("best", "demo", "general", "paper", "quick")
]
CATALOGUE_FLAGS = "--catalogue_dir=g --renders=6"
# For each flag: a value that is not the default, the attributes of `Config` that it sets, and their expected value.
FLAG_CASES = {
    "workdir=w": ("workdir", Path("w")),
    "overwrite": ("overwrite", True),
    "seed=5": ("training.seed recipe.seed validation_seed", 5),
    "dataset=other": ("dataset", "other"),
    "data_dir=~/d": ("data_dir", Path.home() / "d"),
    "belgium_dir=b": ("belgium_dir", Path("b")),
    "lisa_dir=l": ("lisa_dir", Path("l")),
    "catalogue_dir=g --renders=6": ("catalogue_dir", Path("g")),
    "renders=6 --catalogue_dir=g": ("renders classifier_renders", 6),
    f"hard_examples=4 --scene_dir=s {CATALOGUE_FLAGS}": ("hard_examples", 4),
    f"scene_dir=s --hard_examples=4 {CATALOGUE_FLAGS}": ("scene_dir", Path("s")),
    f"font_dir=f --scene_dir=s --hard_examples=4 {CATALOGUE_FLAGS}": ("font_dir", Path("f")),
    f"classifier_renders=9 {CATALOGUE_FLAGS}": ("classifier_renders", 9),
    f"boundary_examples=3 --scene_dir=s --hard_examples=4 {CATALOGUE_FLAGS}": ("boundary_examples", 3),
    "start=m.npz": ("start", Path("m.npz")),
    "frozen=true --start=m.npz": ("frozen", True),
    "blend=0.5 --catalogue_dir=g --renders=6": ("blend", 0.5),
    "cache_dir=c": ("cache_dir", Path("c")),
    "synthetic_tracks=7": ("synthetic_tracks", 7),
    "image_size=56": ("image_format.size", 56),
    "colour": ("image_format.colour", True),
    "crop": ("image_format.crop", True),
    "architecture=modern": ("network.__class__", cnn.ModernCNN),
    "widths=4,5,6": ("network.widths", (4, 5, 6)),
    "kernel_sizes=3,4,3": ("network.kernel_sizes", (3, 4, 3)),
    "dense_width=9": ("network.dense_width", 9),
    "transformer": ("network.transformer", True),
    "contrast=local": ("network.contrast", "local"),
    "epochs=3": ("training.epochs", 3),
    "batch_size=8": ("training.batch_size", 8),
    "optimizer=muon": ("training.optimizer", "muon"),
    "learning_rate=0.02": ("training.learning_rate", 0.02),
    "weight_decay=0.2": ("training.weight_decay", 0.2),
    "label_smoothing=0.15": ("training.label_smoothing", 0.15),
    "jitter=0.6": ("training.jitter", 0.6),
    "distortion=0.7": ("training.distortion", 0.7),
    "balance=0.4": ("training.balance", 0.4),
    "mirror": ("mirror", True),
    "validation_fraction=0.3": ("validation_fraction", 0.3),
    "validation_seed=4": ("validation_seed", 4),
    "views=2": ("recipe.views", 2),
    "clean=0.5": ("recipe.clean", 0.5),
    "metric": ("recipe.metric", True),
    "centres=30": ("recipe.centres", 30),
    "feature_scaling=standard": ("recipe.scaling", "standard"),
    "gammas=0.5,2": ("recipe.gammas", (0.5, 2)),
    "cs=7": ("recipe.cs", (7,)),
    "search_rows=90": ("recipe.search_rows", 90),
    "solver=cg": ("recipe.solver", "cg"),
    "hidden_sizes=5,10": ("hidden_sizes", (5, 10)),
    "elm_hidden=11": ("elm_hidden", 11),
    "elm_seeds=2": ("elm_seeds", 2),
}
ATTRIBUTES_BY_FLAG = {flags.partition("=")[0]: names.split() for flags, (names, _) in FLAG_CASES.items()}


def parse_config(*flags):
    return launch.start_run(launch.define_run_flags().parse(["--workdir=unused", *flags]))


def test_flag_cases_cover_every_flag():
    cluster_flags = {"distributed", "coordinator_address", "num_processes", "process_id"}
    assert set(parse_config().flags) == {*ATTRIBUTES_BY_FLAG, "experiment", *cluster_flags}


@pytest.mark.parametrize("flags", FLAG_CASES)
def test_from_flags_sets_attribute(flags):
    attributes, expected = FLAG_CASES[flags]
    config, default_config = parse_config(*f"--{flags}".split()), parse_config()
    for get_attribute in map(operator.attrgetter, attributes.split()):
        assert get_attribute(config) == expected != get_attribute(default_config)


@pytest.mark.parametrize("flagfile", RECOGNIZER_FLAGFILES, ids=lambda path: path.stem)
def test_from_flags_applies_every_flagfile_line(flagfile, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    required_flags = {"general": ["--catalogue_dir=g"], "robust": ["--catalogue_dir=g", "--scene_dir=s"]}
    config = parse_config(f"--flagfile={flagfile.name}", *required_flags.get(flagfile.stem, []))
    for name, text in re.findall(r"^--(\w+)=?(.*)", flagfile.read_text("ascii"), re.MULTILINE):
        expected = text if text.isalpha() else ast.literal_eval(text or "True")
        if name == "architecture":
            expected = cnn.ARCHITECTURES[expected]
        actual = operator.attrgetter(ATTRIBUTES_BY_FLAG[name][0])(config)
        assert actual in (expected, (expected,)), name


def test_from_flags_later_flag_overrides_flagfile(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    config = parse_config("--flagfile", "quick", "--epochs=77")
    assert (config.training.epochs, config.training.optimizer) == (77, "muon")


@pytest.mark.parametrize(
    ("flag", "expected_message"),
    [
        ("--hidden_sizes=", "--hidden_sizes needs at least one value"),
        ("--elm_seeds=0", "elm_seeds"),
        ("--renders=5", "got --renders=5 and --catalogue_dir=None"),
        ("--hard_examples=5", "got --catalogue_dir=None and --scene_dir=None"),
        ("--font_dir=f", "need --hard_examples"),
        ("--frozen", "--frozen needs --start"),
    ],
)
def test_config_rejects_invalid_flag(flag, expected_message):
    with pytest.raises(InputError, match=expected_message):
        parse_config(flag)
