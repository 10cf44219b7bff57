"""Cleans the codes and names of signs, and finds the number that one states."""

import html
import re

# What may stand between the parts of a code. Files and tables spell one code as A-1, A_1 or A1.
_CODE_SEPARATOR = r"[\W_]*"
_FOOTNOTE_MARK = re.compile(r"\[(?:[a-z]|note \d+)\]")
# A placeholder for the value at the end of a code: [50], or __50__ in a file name.
_PLACEHOLDER = r"(?:\[{0}\]|__{0}__)$"


def clean_code(code: str, country: str | None) -> str:
    """Returns `code` without a prefix such as "FR:" or "FR_"."""
    return re.sub(f"^{country}[:_]", "", code, flags=re.IGNORECASE) if country else code


def clean_name(name: str, code: str) -> str:
    """Returns a table's `name` without HTML entities, footnote marks, a leading `code` and a final full stop."""
    name = " ".join(_FOOTNOTE_MARK.sub("", html.unescape(name)).replace("\0", "").split())
    # A code without a digit may be the first word of the name.
    if re.search(r"\d", code):
        code_pattern = _CODE_SEPARATOR.join(re.findall(r"[^\W_]+", code))
        name = re.sub(rf"^{code_pattern}(?:\s*[:–]\s*|\s+-\s+|\s+(?=\D))", "", name, flags=re.IGNORECASE)
    return re.sub(r"(?<=\w\w\w)\.$", "", name)


def remove_placeholder(code: str, value: float) -> str:
    """Returns `code` without `value` in brackets at its end: "B14" for "B14[50]"."""
    return re.sub(_PLACEHOLDER.format(_make_number_pattern(value)), "", code)


def remove_number_from_code(code: str, value: float) -> str:
    """Returns `code` without `value` as its last part: "274" for "274-50". "A-5" and "2.30" have no such part."""
    stem = re.sub(rf"[-_ ]+{_make_number_pattern(value)}$", "", code)
    return stem if stem != code and re.search(r"\d", stem) else remove_placeholder(code, value)


def remove_number_from_name(name: str, value: float) -> str:
    """Returns `name` without `value` and its unit: "Speed limit" for "Speed limit (50 km/h)"."""
    unit = r"(?: ?(?:km/?h|mph|km|m|t|%)(?![^\W_]))?"
    # A number that follows one capital letter, as in B30, or touches another digit, belongs to a code.
    pattern = rf"(?<![\d.,A-Z])(?<!\b[A-Z]-){_make_number_pattern(value)}(?![.,]?\d){unit}"
    matches = list(re.finditer(pattern, name))
    if not matches:
        return name
    remainder = name[: matches[-1].start()] + name[matches[-1].end() :]
    remainder = re.sub(r" -(?=\w)", "-", remainder)
    return " ".join(re.sub(r"\(\s*\)|\[\s*\]", "", remainder).split()).strip(" _-:,")


def _make_number_pattern(value: float) -> str:
    integer_part, _, decimals = f"{value:g}".partition(".")
    return rf"{integer_part}[.,_]{decimals}0*" if decimals else integer_part
