"""Runs the manual's examples, and checks its links, its generated reference and the README's output check."""

import contextlib
import importlib
import re
import runpy
import shlex
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from helpers import cli, clips, command, readme
from mlf_kelm_jax import recognizer
from mlf_kelm_jax.data import synthetic

ROOT = Path(__file__).parents[1]
MANUAL_PAGES = sorted(ROOT.glob("docs/*.md"))
ALL_PAGES = [*MANUAL_PAGES, *sorted(ROOT.glob("*.md")), *sorted(ROOT.glob("mlf_kelm_jax/models/*.md"))]
# A path in capitals stands for the reader's data, so a shell example that has one is not run.
PLACEHOLDER = re.compile(r"[= ]([A-Z]{4,}|BelgiumTSC)")


def parse_code_blocks(page):
    """Returns the language and the code of each fenced block in `page`."""
    return re.findall(r"^```(\w*)\n(.*?)^```", page.read_text(encoding="utf-8"), re.DOTALL | re.MULTILINE)


def parse_shell_commands(code):
    """Returns the argument lists of this project's commands in a shell block, without prompts or redirections."""
    lines = (line.removeprefix("$ ").partition(" > ")[0] for line in code.replace("\\\n", " ").splitlines())
    return [
        shlex.split(line, comments=True) for line in lines if line.startswith(("mlf-kelm ", "python -m experiments"))
    ]


def needs_no_dataset(arguments):
    if PLACEHOLDER.search(" ".join(arguments)):
        return False
    # The other flagfiles download a dataset or need an accelerator.
    return arguments[0] == "mlf-kelm" or any(argument.endswith("demo.flags") for argument in arguments)


def run_command(arguments):
    """Runs a command in this process, and returns its exit status, stdout and stderr."""
    if arguments[0] == "mlf-kelm":
        return cli.run(*arguments[1:])
    _, _, module_name, *flags = arguments
    return 0, *command.call_main(importlib.import_module(module_name).main, *flags)  # A failure raises SystemExit.


def has_runnable_example(page):
    return any(
        language == "python" or (language == "sh" and any(map(needs_no_dataset, parse_shell_commands(code))))
        for language, code in parse_code_blocks(page)
    )


def write_example_inputs():
    """Writes the two files that the examples assume the reader has: a crop of a sign, and a video."""
    sign = synthetic.draw(synthetic.CLASS_NAMES.index("Give way")).resize((64, 64))
    frame = Image.new("RGB", (320, 240), "grey")
    frame.paste(sign, (128, 88), sign)
    frame.crop((124, 84, 196, 156)).save("sign.png")
    clips.write(Path("dashcam.mp4"), [frame] * 12)


def run_examples(page, directory):
    """Runs the Python and shell examples of `page` in order in `directory`.

    Returns:
      The Python examples' variables, and each command that failed with its stderr.
    """
    namespace, failures = {"__name__": __name__}, []
    with contextlib.chdir(directory):
        write_example_inputs()
        for language, code in parse_code_blocks(page):
            if language == "python":
                exec(compile(code, page.name, "exec"), namespace)
            elif language == "sh":
                for arguments in filter(needs_no_dataset, parse_shell_commands(code)):
                    status, _, stderr = run_command(arguments)
                    if status != 0:
                        failures.append((shlex.join(arguments), stderr))
    return namespace, failures


def list_anchors(page):
    """Returns the anchors that GitHub generates for the headings of `page`."""
    prose = re.sub(r"^```.*?^```", "", page.read_text(encoding="utf-8"), flags=re.DOTALL | re.MULTILINE)
    headings = re.findall(r"^#+ (.*)", prose, re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def get_page_id(page):
    return page.relative_to(ROOT).as_posix()


@pytest.mark.slow
@pytest.mark.parametrize(
    "page", [page for page in MANUAL_PAGES if has_runnable_example(page) and page.stem != "library"], ids=get_page_id
)
def test_page_examples_succeed(page, tmp_path):
    _, failures = run_examples(page, tmp_path)
    assert failures == []


@pytest.fixture(scope="module")
def namespace(tmp_path_factory):
    """The variables that the examples of library.md define."""
    variables, failures = run_examples(ROOT / "docs/library.md", tmp_path_factory.mktemp("library"))
    assert failures == []
    return variables


@pytest.fixture(scope="module")
def reference():
    return runpy.run_path(str(ROOT / "docs/make_reference.py"))["generate_page"]()


@pytest.mark.slow
class TestLibraryPage:
    def test_pretrained_model_classifies_sample(self, namespace):
        assert namespace["model"].class_names[namespace["predictions"].labels[0]] == "Give way"

    def test_detection_returns_sample_signs(self, namespace):
        assert len(namespace["signs"].boxes) == 4
        assert namespace["model"].class_names[namespace["track"].verdicts.labels[0]] == "Give way"

    def test_custom_model_is_renamed_and_accurate(self, namespace):
        assert namespace["custom"].class_names[0] == "Yield"
        assert namespace["metrics"]["accuracy"] == 1

    @pytest.mark.parametrize("name", ["labels", "tiny_labels", "polynomial_labels", "streamed_labels"])
    def test_classifier_beats_random_baseline(self, namespace, name):
        assert np.mean(namespace[name] == namespace["data"].test.labels) > 0.4  # The baseline is 1 in 14.

    def test_gradient_descent_lowers_loss(self, namespace):
        assert namespace["loss_history"][-1] < namespace["loss_history"][0]
        assert np.isfinite(namespace["sweep_losses"]).all()

    def test_regression_explains_variance(self, namespace):
        assert namespace["r_squared"] > 0.4

    def test_jax_export_matches_library(self, namespace):
        expected = recognizer.scores(namespace["model"], namespace["images"])
        np.testing.assert_allclose(namespace["exported_scores"], expected, atol=1e-3)


def test_readme_python_example_fits_its_labels():
    [example] = [code for language, code in parse_code_blocks(readme.README_PATH) if language == "python"]
    exec(example, namespace := {})
    assert namespace["labels"].tolist() == [0, 1] * 10


@pytest.mark.parametrize("page", ALL_PAGES, ids=get_page_id)
def test_page_has_only_known_block_languages(page):
    """A Python example under another name, such as `py`, would not be run."""
    languages = {language for language, _ in parse_code_blocks(page)}
    assert languages <= {"python", "pycon", "sh", "console", "text", "csv", "json", "yaml", ""}


@pytest.mark.parametrize("page", ALL_PAGES, ids=get_page_id)
def test_page_commands_use_existing_flags(page):
    for _, code in parse_code_blocks(page):
        for arguments in parse_shell_commands(code):
            program = arguments[: 2 if arguments[0] == "mlf-kelm" else 3]
            _, help_text, _ = run_command([*program, "--help"])
            existing_flags = set(re.findall(r"--(?:\[no\])?(\w+)", help_text))
            existing_flags |= {f"no{name}" for name in re.findall(r"--\[no\](\w+)", help_text)}
            assert set(re.findall(r" --(\w+)", " ".join(arguments))) <= existing_flags, shlex.join(arguments)


@pytest.mark.parametrize("page", ALL_PAGES, ids=get_page_id)
def test_page_links_resolve(page):
    broken_links = []
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")):
        target = page.parent / (path or page.name)
        if not target.exists() or (anchor and anchor not in list_anchors(target)):
            broken_links.append(f"{path}#{anchor}")
    assert broken_links == []


def test_source_cites_only_existing_pages():
    source_paths = [*ROOT.glob("mlf_kelm_jax/**/*.py"), *ROOT.glob("experiments/**/*.py"), *ROOT.glob("*/flags/*")]
    broken_citations = [
        (path.relative_to(ROOT).as_posix(), page)
        for path in source_paths
        for page in re.findall(r"docs/[\w-]+\.md", path.read_text(encoding="utf-8"))
        if not (ROOT / page).exists()
    ]
    assert broken_citations == []


def test_readme_links_every_page():
    text = readme.README_PATH.read_text(encoding="utf-8")
    assert [page.name for page in MANUAL_PAGES if f"](docs/{page.name})" not in text] == []


class TestReference:
    def test_file_is_up_to_date(self, reference):
        assert (ROOT / "docs/api.md").read_text(encoding="utf-8") == reference, "Run python docs/make_reference.py"

    def test_shows_signatures(self, reference):
        assert "`kelm.scores(state, queries)`" in reference

    def test_shows_estimator_methods(self, reference):
        assert "`KernelELMClassifier.fit(X, y, sample_weight=None)`" in reference
        assert "`KernelELMRegressor.predict(X)`" in reference


@pytest.mark.parametrize(
    ("actual", "expected_match"),
    [
        ("kernel ELM 99.85 on 4 classes", True),
        ("kernel  ELM\n99.70 on 4 classes\n", True),
        ("kernel ELM 99.40 on 4 classes", False),
        ("kernel ELM 94.90 on 4 classes", False),
        ("kernel ELM 99.85 on 5 classes", False),
        ("kernel SVM 99.85 on 4 classes", False),
        ("kernel ELM 99.85 99.85 on 4 classes", False),
        ("kernel ELM nan on 4 classes", False),
    ],
)
def test_readme_outputs_match(actual, expected_match):
    assert readme.outputs_match(actual, "kernel ELM 99.85 on 4 classes") == expected_match


def test_readme_parse_commands_pairs_commands_with_outputs():
    markdown = "```sh\nignored\n```\n```console\n$ first\na\nb\n$ second\n```\n"
    assert list(readme.parse_commands(markdown)) == [("first", "a\nb\n"), ("second", "")]
