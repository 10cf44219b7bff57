"""Rewrites the CSS of an SVG document in the subset that resvg supports.

resvg skips most selectors and all at-rules, stops reading a declaration block at a custom property, and substitutes
black for a colour that it cannot parse. So the cascade is computed here, and each element gets its own declarations,
with variables substituted and colours in sRGB. A paint that cannot be resolved is left as it is, and resvg logs it.
"""

import functools
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import cssselect2
import tinycss2

from mlf_kelm_jax.errors import InputError

_PAINT_PROPERTIES = ("fill", "stroke", "color", "stop-color", "flood-color", "lighting-color")
# The limit on a value's length after substitution, since variables that refer to others grow exponentially.
_MAX_VALUE_LENGTH = 10_000
# Values that declare nothing. Editors write the last two for a property that is not set, and browsers ignore them.
_UNSET_VALUES = ("", "null", "undefined")
_PAINT_KEYWORDS = {"currentcolor": "currentColor", "unset": "inherit"} | {
    keyword: keyword for keyword in ("none", "inherit", "context-fill", "context-stroke")
}
_HEX_COLOUR_PATTERN = re.compile(r"#[0-9a-fA-F]+")
# A drawing is rendered as on a screen with a light theme.
_MEDIA_CONDITIONS = {
    "all": True,
    "screen": True,
    "(prefers-color-scheme:light)": True,
    "print": False,
    "(prefers-color-scheme:dark)": False,
    "(forced-colors:active)": False,
}
# These at-rules contain style rules whose effect is not computed. All others, such as @font-face, are ignored.
_UNSUPPORTED_AT_RULES = ("container", "layer", "scope", "supports")

# The name, the value and whether it is !important.
type _Declaration = tuple[str, str, bool]


def inline_styles(root: ElementTree.Element, path: Path) -> None:
    """Replaces the style sheets below `root` with attributes. `path` names the file in errors."""
    matcher = cssselect2.Matcher()
    for element in root.iterfind(".//{*}style"):
        if element.get("type", "").strip() in ("", "text/css") and _matches_media(element.get("media", ""), path):
            rules = tinycss2.parse_stylesheet("".join(element.itertext()), skip_comments=True, skip_whitespace=True)
            for selector, block in _iterate_rules(rules, path):
                matcher.add_selector(selector, block)
        element.clear()

    variables: dict[ElementTree.Element, dict[str, str]] = {}
    for wrapper in cssselect2.ElementWrapper.from_xml_root(root).iter_subtree():
        element = wrapper.etree_element
        declarations = [entry for *_, pseudo, block in matcher.match(wrapper) if not pseudo for entry in block]
        declarations += _parse_style_attribute(element.attrib.pop("style", ""))
        declarations.sort(key=lambda declaration: declaration[2])
        properties = {name: value for name, value in element.items() if name in _PAINT_PROPERTIES or "var(" in value}
        attribute_names = set(properties)
        properties |= {name: value for name, value, _ in declarations if value not in _UNSET_VALUES}

        inherited = variables[wrapper.parent.etree_element] if wrapper.parent else {}
        variables[element] = _compute_variables(properties, inherited, path)
        style = []
        for name, raw_value in properties.items():
            if name.startswith("-"):
                continue
            value = _substitute_variables(raw_value, variables[element], path).strip()
            if name in _PAINT_PROPERTIES:
                element.set(name, "inherit" if value in _UNSET_VALUES else _resolve_paint(value))
            elif name in attribute_names:
                element.set(name, value)
            else:
                style.append(f"{name}:{value}")
        if style:
            element.set("style", ";".join(style))
    _check_instances_share_variables(root, variables, path)


def _iterate_rules(rules: list[Any], path: Path) -> Iterator[tuple[Any, tuple[_Declaration, ...]]]:
    """Yields each compiled selector of the `rules` that apply, with its declarations."""
    for rule in rules:
        if rule.type == "qualified-rule":
            try:
                selectors = cssselect2.compile_selector_list(rule.prelude)
            except cssselect2.SelectorError as error:
                raise _make_css_error(path, tinycss2.serialize(rule.prelude)) from error
            declarations = _parse_declarations(rule.content, path)
            yield from ((selector, declarations) for selector in selectors)
        elif rule.type == "at-rule" and rule.content:
            if rule.lower_at_keyword in _UNSUPPORTED_AT_RULES:
                raise _make_css_error(path, f"@{rule.at_keyword}")
            if rule.lower_at_keyword == "media" and _matches_media(tinycss2.serialize(rule.prelude), path):
                yield from _iterate_rules(tinycss2.parse_rule_list(rule.content), path)


def _matches_media(query_list: str, path: Path) -> bool:
    """Evaluates a comma-separated list of media queries. An empty list matches."""
    for query in query_list.lower().split(","):
        conditions = ["".join(part.split()).removeprefix("only") or "all" for part in re.split(r"\band\b", query)]
        results = [_MEDIA_CONDITIONS.get(condition) for condition in conditions]
        if False not in results:
            if None in results:
                raise _make_css_error(path, f"@media {query.strip()}")
            return True
    return False


def _make_css_error(path: Path, css: str) -> InputError:
    return InputError(f"{path} has the unsupported CSS {css.strip()[:80]!r}. Export it as plain SVG or as PNG.")


def _parse_declarations(content: str | list[Any], path: Path | None = None) -> tuple[_Declaration, ...]:
    """Parses a declaration block. If it is from the style sheet of `path`, a nested rule is an error."""
    nodes = tinycss2.parse_blocks_contents(content, skip_comments=True, skip_whitespace=True)
    for node in nodes:
        if path and node.type in ("qualified-rule", "at-rule"):
            raise _make_css_error(path, node.serialize())
    return tuple(
        (
            node.name if node.name.startswith("--") else node.lower_name,
            tinycss2.serialize(token for token in node.value if token.type != "comment").strip(),
            node.important,
        )
        for node in nodes
        if node.type == "declaration"
    )


# Editors repeat one long style attribute on many elements.
_parse_style_attribute = functools.lru_cache(maxsize=1024)(_parse_declarations)


def _compute_variables(properties: dict[str, str], inherited: dict[str, str], path: Path) -> dict[str, str]:
    """Returns the custom properties of an element. It is `inherited` itself if `properties` declares none."""
    declared = {name: value for name, value in properties.items() if name.startswith("--")}
    if not declared:
        return inherited
    variables = inherited | declared
    return inherited | {name: _substitute_variables(value, variables, path) for name, value in declared.items()}


def _substitute_variables(value: str, variables: dict[str, str], path: Path, ancestors: tuple[str, ...] = ()) -> str:
    """Replaces each `var()` in `value`. One that is undefined or cyclic, and has no fallback, remains."""
    if "var(" not in value.lower():
        return value
    result = ""
    for token in tinycss2.parse_component_value_list(value):
        text = token.serialize()
        if token.type == "function":
            arguments = tinycss2.serialize(token.arguments)
            name, comma, fallback = (part.strip() for part in arguments.partition(","))
            if token.lower_name != "var":
                text = f"{token.name}({_substitute_variables(arguments, variables, path, ancestors)})"
            elif name in variables and name not in ancestors:
                text = _substitute_variables(variables[name], variables, path, (*ancestors, name)) or " "
            elif comma:
                text = _substitute_variables(fallback, variables, path, ancestors) or " "
        result += text
        if len(result) > _MAX_VALUE_LENGTH:
            raise _make_css_error(path, value)
    return result


@functools.lru_cache(maxsize=1024)
def _resolve_paint(paint: str) -> str:
    """Returns `paint` with its colour as hexadecimal sRGB, or unchanged if it has no valid colour."""
    if _HEX_COLOUR_PATTERN.fullmatch(paint):
        return paint
    tokens = [
        token for token in tinycss2.parse_component_value_list(paint) if token.type not in ("whitespace", "literal")
    ]
    if not tokens:
        return paint
    # SVG 1.1 requires an sRGB colour before `icc-color()` and its relatives, so later tokens are redundant.
    token, text = tokens[0], tokens[0].serialize()
    if text.lower() in _PAINT_KEYWORDS:
        return _PAINT_KEYWORDS[text.lower()]
    if text.lower().startswith("url("):
        return f"{text} {_resolve_paint(tinycss2.serialize(tokens[1:2]))}".strip()
    if token.type == "function" and token.lower_name == "light-dark":
        return _resolve_paint(tinycss2.serialize(token.arguments))

    import coloraide  # Its import takes longer than rasterising a drawing, and most have only hexadecimal colours.

    match = coloraide.Color.match(text, fullmatch=True)
    return match.color.convert("srgb").to_string(hex=True, fit="clip") if match else paint


def _check_instances_share_variables(
    root: ElementTree.Element, variables: dict[ElementTree.Element, dict[str, str]], path: Path
) -> None:
    """Raises `InputError` if a `use` element gives its target other variables than those that were substituted."""
    if not any(variables.values()):
        return
    inherited_by_link = {f"#{child.get('id')}": variables[parent] for parent in root.iter() for child in parent}
    for instance in root.iterfind(".//{*}use"):
        link = instance.get("href") or instance.get("{http://www.w3.org/1999/xlink}href", "")
        inherited = inherited_by_link.get(link, variables[instance])
        if differences := inherited.items() ^ variables[instance].items():
            raise _make_css_error(path, f"{min(differences)[0]} on <use>")
