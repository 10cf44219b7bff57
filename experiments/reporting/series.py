"""The name and the colour of each classifier, which are the same in every table and figure."""

from typing import NamedTuple


class Series(NamedTuple):
    name: str
    colour: str


KERNEL_ELM = Series("Kernel ELM", "#0072b2")
SOFTMAX = Series("CNN's softmax", "#d55e00")
_ELM = Series("ELM", "#e69f00")
_ELM_ON_LAST_LAYER = Series("ELM, last layer only", "#009e73")

# The keys are those of the experiments' JSON files. As in the paper, MLF and SLF are multi- and single-layer features.
_BY_KEY = {
    "Kernel ELM": KERNEL_ELM,
    "Kernel ELM, MLF": KERNEL_ELM,
    "P2 + P4 + P6": KERNEL_ELM._replace(name="P2 + P4 + P6"),
    "CNN's softmax": SOFTMAX,
    "ELM": _ELM,
    "ELM, MLF": _ELM,
    "MLF": _ELM,
    "ELM, SLF": _ELM_ON_LAST_LAYER,
    "SLF (P6)": _ELM_ON_LAST_LAYER,
    "SLF (dense layer)": Series("ELM, dense layer only", "#cc79a7"),
    "Softmax": Series("Softmax regression", "#8c564b"),
    "SVM": Series("SVM", "#6a3d9a"),
    "P6": Series("P6", "#000000"),
    "1×1 only": Series("1×1 only", "#b2182b"),
    "2×2 only": Series("2×2 only", "#999933"),
    "3×3 only": Series("3×3 only", "#56b4e9"),
}


def get_series(key: str) -> Series:
    """Returns the series for a key of an experiment's results, ignoring an ELM's size. An unlisted key is grey."""
    return _BY_KEY.get(key.partition(", L = ")[0], Series(key, "#777777"))
