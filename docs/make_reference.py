"""Writes api.md from the signatures and docstrings of the public names: `python docs/make_reference.py`."""

import ast
import inspect
import re
import textwrap
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType
from typing import Any

import mlf_kelm_jax

_INTRODUCTION = """# API reference

`python docs/make_reference.py` generates this page from the docstrings, and the tests run its examples. Every module is
in `mlf_kelm_jax`, and a name that is not listed here is private. [library.md](library.md) has longer examples.

Images are (n, h, w, c), uint8 or floats from 0 to 1. Features are (n, d), queries (q, d), and targets (n, k)."""

# The functions that open the page, with the purpose of each.
_MAIN_FUNCTIONS = {
    "recognizer.load": "Load the pretrained recogniser, or a saved one",
    "recognizer.prepare": "Convert image files or arrays to a model's input",
    "recognizer.recognize": "Classify crops, with a confidence and an unknown flag",
    "scenes.find": "Detect and classify the signs in a photograph",
    "scenes.video.find": "Track the signs in a video",
    "own_signs.fit": "Fit a recogniser for custom classes",
    "adding.add": "Add images or classes to a recogniser",
    "recognizer.save": "Save a recogniser",
    "kelm.fit": "Fit a kernel ELM on any features",
    "kelm.predict": "Predict with a kernel ELM",
}
# Every public module belongs to exactly one task.
_MODULES_BY_TASK = {
    "Classifying and exporting": ("recognizer", "values", "countries", "export"),
    "Detecting and tracking": ("scenes", "scenes.video", "scenes.tracking", "scenes.detector", "scenes.boxes"),
    "Mapping": (
        "mapping.association",
        "mapping.triangulation",
        "mapping.calibration",
        "mapping.cameras",
        "mapping.trajectories",
        "mapping.geodesy",
    ),
    "Fitting and editing a recogniser": ("own_signs", "adding", "mending", "fitting", "drawings", "catalogues"),
    "Evaluating": ("evaluation", "scenes.precision"),
    "Loading data": (
        "data.folders",
        "data.dataset",
        "data.splits",
        "data.gtsrb",
        "data.belgium",
        "data.lisa",
        "data.synthetic",
    ),
    "Kernel methods": ("kelm", "estimators", "kernels", "selection", "nystrom", "precomputed", "elm"),
    "Features and CNN training": ("features", "pooling", "metric", "cnn", "training", "augment"),
    "Handling errors": ("errors",),
}
# The classes whose methods are public. Those of the other classes are for the package's internal use.
_CLASSES_WITH_METHODS = ("KernelELMClassifier", "KernelELMRegressor", "Split", "Tracker")
_DOCSTRING_SECTION = re.compile(
    r"^(Args|Attributes|Returns|Yields|Raises|Examples?):\n((?:(?: .*)?\n)+)", flags=re.MULTILINE
)


def generate_page() -> str:
    """Returns the text of api.md."""
    modules = {module.__name__.removeprefix("mlf_kelm_jax."): module for module in walk_public_modules(mlf_kelm_jax)}
    listed_names = {name for names in _MODULES_BY_TASK.values() for name in names}
    if mismatched_names := listed_names ^ modules.keys():
        raise ValueError(f"_MODULES_BY_TASK must list exactly the public modules; check {sorted(mismatched_names)}.")

    blocks = [_INTRODUCTION, *_format_contents(), "## Main functions"]
    for qualified_name in _MAIN_FUNCTIONS:
        module_name, _, name = qualified_name.rpartition(".")
        blocks += _format_member(qualified_name, getattr(modules[module_name], name), heading="###")
    for task, module_names in _MODULES_BY_TASK.items():
        blocks.append(f"## {task}")
        for module_name in module_names:
            blocks += _format_module(module_name, modules[module_name])
    return "\n\n".join(blocks) + "\n"


def walk_public_modules(package: ModuleType) -> Iterator[ModuleType]:
    """Yields, recursively, the modules in `package.__all__` that export something other than modules."""
    for module in (getattr(package, name) for name in package.__all__):
        if inspect.ismodule(module):
            if _get_members(module):
                yield module
            yield from walk_public_modules(module)


def _format_contents() -> list[str]:
    function_rows = [f"| {_format_link(name)} | {purpose} |" for name, purpose in _MAIN_FUNCTIONS.items()]
    task_rows = [f"| {task} | {', '.join(map(_format_link, names))} |" for task, names in _MODULES_BY_TASK.items()]
    return [
        "\n".join(["| Main function | Purpose |", "| --- | --- |", *function_rows]),
        "\n".join(["| Task | Modules |", "| --- | --- |", *task_rows]),
    ]


def _format_link(qualified_name: str) -> str:
    return f"[`{qualified_name}`](#{qualified_name.replace('.', '').lower()})"


def _format_module(module_name: str, module: ModuleType) -> list[str]:
    main_links, constants, member_blocks = [], [], []
    for name, value in _get_members(module).items():
        qualified_name = f"{module_name}.{name}"
        if qualified_name in _MAIN_FUNCTIONS:
            main_links.append(_format_link(qualified_name))
        elif _parse_definition(value):
            member_blocks += _format_member(qualified_name, value, heading="####")
        else:
            constants.append(f"`{name}`")
    blocks = [f"### {module_name}", _format_docstring(module)]
    if main_links:
        blocks.append(f"Among the main functions: {', '.join(main_links)}.")
    if constants:
        blocks.append(f"Constants: {', '.join(constants)}.")
    return blocks + member_blocks


def _format_member(qualified_name: str, value: Any, heading: str) -> list[str]:
    """Returns the heading, the signature and the docstring of a function, or of a class and its public methods."""
    blocks = [f"{heading} `{qualified_name}`"]
    if signature := _format_signature(value):
        blocks.append(f"`{qualified_name}{signature}`")
    blocks.append(_format_docstring(value))
    if value.__name__ in _CLASSES_WITH_METHODS:
        for name, method in _get_methods(value).items():
            blocks.append(f"**`{value.__name__}.{name}{_format_signature(method)}`**: {_format_docstring(method)}")
    return blocks


def _get_members(module: ModuleType) -> dict[str, Any]:
    exported = {name: getattr(module, name) for name in module.__all__}
    return {name: value for name, value in exported.items() if not inspect.ismodule(value)}


def _get_methods(cls: type) -> dict[str, Any]:
    """Returns the documented public methods that this package defines on `cls` or its bases, in source order."""
    methods = {}
    for base in reversed(cls.__mro__):
        for name, value in vars(base).items():
            if not name.startswith("_") and inspect.isfunction(value) and value.__doc__ and _parse_definition(value):
                methods[name] = value
    return methods


def _parse_definition(value: Any) -> ast.stmt | None:
    """Returns the syntax tree of one of this package's functions or classes, or None for any other value.

    Signatures come from the source because the `repr` of a default value varies between library versions.
    """
    value = inspect.unwrap(value)
    if not (inspect.isfunction(value) or inspect.isclass(value)) or not value.__module__.startswith("mlf_kelm_jax"):
        return None
    return ast.parse(textwrap.dedent(inspect.getsource(value))).body[0]


def _format_signature(value: Any) -> str:
    """Returns a function's parameters, or a class's constructor parameters or fields, without type annotations."""
    definition = _parse_definition(value)
    if isinstance(definition, ast.FunctionDef):
        for node in ast.walk(definition.args):
            if isinstance(node, ast.arg):
                node.annotation = None
        return f"({re.sub(r'^self(, |$)', '', ast.unparse(definition.args))})"

    defaults = {}
    for base_definition in filter(None, map(_parse_definition, reversed(value.__mro__))):
        for node in ast.iter_child_nodes(base_definition):
            if isinstance(node, ast.FunctionDef) and node.name == "__init__":
                return _format_signature(value.__init__)
            if isinstance(node, ast.AnnAssign):
                defaults[ast.unparse(node.target)] = _format_field_default(node.value)
    return f"({', '.join(name + default for name, default in defaults.items())})" if defaults else ""


def _format_field_default(expression: ast.expr | None) -> str:
    """Returns "=DEFAULT" for the value that a class assigns to a field, or "" if the field is required."""
    if isinstance(expression, ast.Call) and ast.unparse(expression.func).endswith(".field"):
        expression = next((keyword.value for keyword in expression.keywords if keyword.arg == "default"), None)
    return f"={ast.unparse(expression)}" if expression else ""


def _format_docstring(value: Any) -> str:
    """Converts a Google-style docstring to Markdown."""

    def format_section(match: re.Match[str]) -> str:
        title, body = match[1], textwrap.dedent(match[2]).strip()
        if title.startswith("Example"):
            return f"```pycon\n{body}\n```\n\n"
        if title in ("Returns", "Yields"):
            return f"{title}: {body}\n\n"
        items = re.sub(r"^(\*{0,2}\w[\w, ]*):", r"- `\1`:", body, flags=re.MULTILINE)
        return f"{title}:\n\n{items}\n\n"

    return _DOCSTRING_SECTION.sub(format_section, inspect.cleandoc(value.__doc__) + "\n").strip()


if __name__ == "__main__":
    Path(__file__).with_name("api.md").write_text(generate_page(), encoding="utf-8")
