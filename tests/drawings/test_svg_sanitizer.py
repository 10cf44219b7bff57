import gzip

import numpy as np
import pytest
from PIL import Image

from helpers.drawing_files import (
    BLUE,
    DISC,
    FULL_SIZE,
    RED,
    encode_image,
    load_drawing,
    make_data_url,
    make_svg,
    write_file,
)
from mlf_kelm_jax import drawings
from mlf_kelm_jax.drawings import _svg_sanitizer
from mlf_kelm_jax.errors import InputError

NESTED_ENTITIES = '<!ENTITY e0 "ha">' + "".join(f'<!ENTITY e{n + 1} "{f"&e{n};" * 10}">' for n in range(9))
INVALID_FILES = {
    "empty.svg": ("", "empty"),
    "truncated.svg": (make_svg()[:-9], "damaged"),
    "truncated.svgz": (gzip.compress(make_svg().encode())[:-20], "Cannot read"),
    "html.svg": ("<html/>", "not SVG"),
    "oversized.svgz": (gzip.compress(make_svg(DISC + " " * 200_000).encode()), "MB of SVG"),
    "entity_expansion.svg": (make_svg("&e9;", prologue=f"<!DOCTYPE svg [{NESTED_ENTITIES}]>"), "damaged"),
    "deeply_nested.svg": (make_svg("<g>" * 5000 + DISC + "</g>" * 5000), "too complex"),
    "flowed_text.svg": (make_svg(DISC + "<flowRoot><flowPara>30</flowPara></flowRoot>"), "text to paths"),
}


@pytest.mark.parametrize("name", INVALID_FILES)
def test_read_sanitized_svg_invalid_file(tmp_path, monkeypatch, name):
    monkeypatch.setattr(_svg_sanitizer, "MAX_BYTES", 200_000)
    content, message = INVALID_FILES[name]
    with pytest.raises(InputError, match=message) as raised:
        _svg_sanitizer.read_sanitized_svg(write_file(tmp_path / name, content))
    assert name in str(raised.value)


def test_load_equivalent_markup_gives_equal_images(tmp_path):
    doctype = '<!DOCTYPE svg PUBLIC "-//W3C//DTD SVG 1.1//EN" "svg11.dtd" [<!ENTITY blue "#0000dc">]>'
    contents = {
        "plain.svg": make_svg(),
        "compressed.svgz": gzip.compress(make_svg().encode()),
        "utf16.svg": make_svg().encode("utf-16"),
        "entity.svg": make_svg(DISC.replace("#0000dc", "&blue;"), prologue=doctype),
        "use.svg": make_svg(f'<defs><g id="d">{DISC}</g></defs><a href="a.html"><use xlink:href="#d"/></a>'),
        "css.svg": make_svg('<style>circle {fill: #0000dc}</style><circle cx="50" cy="50" r="40"/>'),
    }
    for name, content in contents.items():
        write_file(tmp_path / name, content)
    images = drawings.load(tmp_path).images
    assert len(images) == len(contents)
    assert (images == images[0]).all()
    assert tuple(images[0, 32, 32]) == (*BLUE, 255)


def test_load_embedded_image(tmp_path):
    url = make_data_url("image/bmp", encode_image(Image.new("RGB", (4, 4), RED), "BMP"))
    svg = make_svg(f'{DISC}<image x="40" y="40" width="20" height="20" href="{url}"/>')
    assert tuple(load_drawing(tmp_path / "a.svg", svg)[32, 32]) == (*RED, 255)


def test_load_rejects_links_to_other_files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    png_path = write_file(tmp_path / "other.png", encode_image(Image.new("RGB", (4, 4), RED)))
    write_file(tmp_path / "#other", png_path.read_bytes())
    svg_path = write_file(tmp_path / "shapes.svg", make_svg(f'<rect id="r" {FULL_SIZE} fill="red"/>'))
    xml_path = write_file(tmp_path / "fragment.xml", f'<rect {FULL_SIZE} fill="red"/>')
    image_tag = f"<image {FULL_SIZE}"
    link = f'{image_tag} href="{png_path}"/>'
    nested_svg = make_svg(link).encode()
    contents = {
        "absolute": make_svg(DISC + link),
        "relative": make_svg(f'{DISC}{image_tag} xlink:href="other.png"/>'),
        "uri": make_svg(f'{DISC}{image_tag} href="{png_path.as_uri()}"/>'),
        "hash": make_svg(f'{DISC}{image_tag} href="#other"/>'),
        "prefix": make_svg(f'{DISC}{image_tag} xmlns:q="http://www.w3.org/1999/xlink" q:href="{png_path}"/>'),
        "escaped": make_svg(f'{DISC}{image_tag} href="&#111;ther.png"/>'),
        "filter": make_svg(f'<filter id="f"><feImage href="{png_path}"/></filter><g filter="url(#f)">{DISC}</g>'),
        "use": make_svg(f'{DISC}<use href="{svg_path}#r"/>'),
        "paint": make_svg(f'{DISC}<rect {FULL_SIZE} fill="url({svg_path}#r) none"/>'),
        "nested": make_svg(f'{DISC}{image_tag} href="{make_data_url("image/svg+xml", nested_svg)}"/>'),
        "mislabelled": make_svg(f'{DISC}{image_tag} href="{make_data_url("image/png", gzip.compress(nested_svg))}"/>'),
        "entity": make_svg(DISC + "&e;", prologue=f"<!DOCTYPE svg [<!ENTITY e '{link}'>]>"),
        "system": make_svg(DISC + "&e;", prologue=f'<!DOCTYPE svg [<!ENTITY e SYSTEM "{xml_path}">]>'),
        "default": make_svg(
            f"{DISC}{image_tag}/>", prologue=f'<!DOCTYPE svg [<!ATTLIST image href CDATA "{png_path}">]>'
        ),
        "compressed": gzip.compress(make_svg(DISC + link).encode()),
    }
    for name, content in (contents | {"plain": make_svg()}).items():
        write_file(tmp_path / "signs" / f"{name}.svg", content)
    errors = []
    assert drawings.load(tmp_path / "signs", errors.append).class_names == ("plain",)
    for name, error in zip(sorted(contents), errors, strict=True):
        assert f"{name}.svg" in str(error)


@pytest.mark.parametrize(
    "svg",
    [
        make_svg(f'<style>@import url("other.css");</style>{DISC}'),
        make_svg(prologue='<?xml-stylesheet href="other.css"?>'),
        make_svg(f'<style>image {{href: other.png}}</style>{DISC}<image {FULL_SIZE} style="href: other.png"/>'),
    ],
    ids=["import", "stylesheet", "property"],
)
def test_load_ignores_links_in_css(tmp_path, monkeypatch, svg):
    monkeypatch.chdir(tmp_path)
    write_file(tmp_path / "other.css", "circle {fill: red}")
    write_file(tmp_path / "other.png", encode_image(Image.new("RGB", (4, 4), RED)))
    expected = load_drawing(tmp_path / "plain.svg", make_svg())
    np.testing.assert_array_equal(load_drawing(tmp_path / "a.svg", svg), expected)
