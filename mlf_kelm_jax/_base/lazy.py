"""Lazy imports of a package's modules."""

import importlib
from collections.abc import Callable, Sequence
from types import ModuleType


def make_lazy_accessors(
    package: str, names: Sequence[str]
) -> tuple[Callable[[str], ModuleType], Callable[[], list[str]]]:
    """Returns the `__getattr__` and `__dir__` with which `package` imports the modules in `names` on first access."""

    def import_module(name: str) -> ModuleType:
        if name not in names:
            raise AttributeError(f"module {package!r} has no attribute {name!r}")
        return importlib.import_module(f"{package}.{name}")

    def list_modules() -> list[str]:
        return list(names)

    return import_module, list_modules
