import pytest

from helpers.drawing_files import make_svg, write_file
from mlf_kelm_jax.drawings import _svg
from mlf_kelm_jax.errors import InputError

EXPECTED_RED = (200, 25, 35, 255)


@pytest.fixture(scope="module")
def render_centre(tmp_path_factory):
    """Returns a function that draws a disc with the given attributes, and returns the colour of its centre."""
    path = tmp_path_factory.mktemp("styles") / "a.svg"

    def render(attributes="", style_sheet="", prefix=""):
        body = f'<style>{style_sheet}</style>{prefix}<g><circle id="c" cx="50" cy="50" r="40" {attributes}/></g>'
        return rasteriser.rasterise(write_file(path, make_svg(body))).getpixel((128, 128))

    with _svg.Rasteriser() as rasteriser:
        yield render


@pytest.mark.parametrize(
    ("paint", "expected"),
    [
        ("light-dark(rgb(200, 25, 35), rgb(0, 0, 0))", EXPECTED_RED),
        ("var(--paint, #c81923)", EXPECTED_RED),
        ("#c81923 icc-color(press, 0, 0.5, 0.5, 0)", EXPECTED_RED),
        ("rgb(200 25 35 / 100%)", EXPECTED_RED),
        ("url(#missing) rgb(200 25 35 / 100%)", EXPECTED_RED),
        ("color(display-p3 1 0 0)", (255, 0, 0, 255)),
        ("oklch(0.628 0.2577 29.23)", (255, 0, 0, 255)),
        ("rgba(255, 0, 0, 20%)", (255, 0, 0, 51)),
        ("rebeccapurple", (102, 51, 153, 255)),
        ("currentcolor", EXPECTED_RED),
    ],
)
def test_paint_is_resolved(render_centre, paint, expected):
    assert render_centre(f'color="#c81923" fill="{paint}"') == expected
    assert render_centre(f'color="#c81923" style="fill:{paint}"') == expected
    assert render_centre(style_sheet=f"circle {{color: #c81923; fill: {paint}}}") == expected


@pytest.mark.parametrize(
    ("attributes", "style_sheet"),
    [
        ('style="--unused:blue;fill:#c81923"', ""),
        ('fill="var(--a, blue)"', ":root {--a: var(--b); --b: #c81923} g {--b: blue}"),
        ('fill="rgb(var(--channels))"', "g {--channels: 200 25 35}"),
        ('fill="blue"', "circle:not(.other) {fill: #c81923}"),
        ('style="fill:blue"', "circle {fill: #c81923 !important}"),
        ("", "#c {fill: #c81923} circle {fill: blue}"),
        ("", "@media screen {g {fill: #c81923}} @media (prefers-color-scheme: dark) {g {fill: blue}}"),
        ('fill="null"', "g {fill: #c81923}"),
        ('style="fill::#c81923"', ""),
        ('fill="none" stroke="var(--a)" stroke-width="var(--b)"', "g {--a: #c81923; --b: 90}"),
    ],
)
def test_cascade(render_centre, attributes, style_sheet):
    assert render_centre(attributes, style_sheet) == EXPECTED_RED


def test_gradient_stop_is_resolved(render_centre):
    gradient = '<linearGradient id="g"><stop style="stop-color:rgb(200 25 35 / 100%)"/></linearGradient>'
    assert render_centre('fill="url(#g)"', prefix=gradient) == EXPECTED_RED


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (['fill="var(--missing)"'], r"fill 'var\(--missing\)'"),
        (['fill="var(--a)"', "g {--a: var(--b); --b: var(--a)}"], r"fill 'var\(--"),
        (['stroke="device-cmyk(0 1 1 0)"'], "stroke 'device-cmyk"),
        (['fill="c81923"'], "fill 'c81923'"),
        (['opacity="calc(1 / 2)"'], "opacity 'calc"),
        (["", "@layer base {circle {fill: red}}"], "@layer"),
        (["", "@media (min-width: 9px) {circle {fill: red}}"], "min-width"),
        (["", "g {circle {fill: red}}"], "unsupported CSS 'circle"),
        (['fill="var(--a, blue)"', "", '<use href="#c" style="--a:red"/>'], "--a on <use>"),
        (["", "circle {fill: url(other.svg#g)}"], "links to 'other.svg"),
    ],
)
def test_unresolved_style_is_an_error(render_centre, arguments, message):
    with pytest.raises(InputError, match=rf"a\.svg .*{message}"):
        render_centre(*arguments)
