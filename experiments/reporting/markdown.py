"""Markdown tables whose cells are escaped, so that a class name or a path is never interpreted as markup."""

import re
from collections.abc import Iterable, Sequence

from mlf_kelm_jax._io import terminal


def escape(value: object) -> str:
    """Returns `value` as one line, with Markdown syntax and control characters escaped."""
    single_line = terminal.escape_controls(" ".join(str(value).split()))
    return re.sub(r"([\\`*_\[\]<>|&~$])", r"\\\1", single_line)


def format_table(header: Sequence[object], rows: Iterable[Sequence[object]]) -> str:
    """Returns a Markdown table with every cell escaped."""
    lines = [[*map(escape, header)], ["---"] * len(header), *([*map(escape, row)] for row in rows)]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)


def format_settings(settings: dict[str, float]) -> str:
    return ", ".join(f"{name} = {value:g}" for name, value in settings.items())


def format_claims_table(*rows: tuple[str, str, str]) -> str:
    """Returns a table whose `rows` are a claim of the paper, the measurement, and the conclusion."""
    return format_table(("The paper's claim", "Measured", "Conclusion"), rows)
