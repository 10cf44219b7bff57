"""Enforces the direction of imports between packages. Imports inside functions count too."""

import ast
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PACKAGE = "mlf_kelm_jax"
# A package or module may import only those of earlier layers.
LAYERS = [
    "errors",
    "_base",
    "_io _pixels kernels pooling",
    "_onnx _solvers augment cnn data features",
    "kelm elm metric precomputed selection training drawings",
    "nystrom estimators recognizer",
    "fitting values",
    "adding catalogues mending own_signs scenes",
    "countries evaluation export",
    "mapping",
    "cli experiments",
    "__main__",
]
LAYER_INDICES = {name: index for index, layer in enumerate(LAYERS) for name in layer.split()}


def get_component(module_name):
    """Returns the top-level package or module of this project that a dotted name lies in, or None."""
    first, *rest = module_name.split(".")
    if first == "experiments":
        return first
    return rest[0] if first == PACKAGE and rest and rest[0] not in ("__init__", "__version__", "__name__") else None


def list_imports(path):
    for node in ast.walk(ast.parse(path.read_bytes())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert not node.level, f"{path} has a relative import"
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


@pytest.fixture(scope="module")
def imports_by_module():
    paths = [*(ROOT / PACKAGE).rglob("*.py"), *(ROOT / "experiments").rglob("*.py")]
    return {".".join(path.relative_to(ROOT).with_suffix("").parts): list(list_imports(path)) for path in paths}


def test_every_component_has_a_layer(imports_by_module):
    assert set(map(get_component, imports_by_module)) - {None} == set(LAYER_INDICES)


def test_imports_go_to_earlier_layers(imports_by_module):
    violations = [
        f"{module} imports {imported}"
        for module, imports in imports_by_module.items()
        for imported in imports
        if (source := get_component(module))
        and (target := get_component(imported)) not in (None, source)
        and LAYER_INDICES[target] >= LAYER_INDICES[source]
    ]
    assert not violations, "\n".join(violations)
