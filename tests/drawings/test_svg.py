import pytest

from helpers.drawing_files import DISC, FULL_SIZE, load_drawing, make_svg, write_file
from mlf_kelm_jax.drawings import _svg
from mlf_kelm_jax.errors import InputError

TEXT_SVG = make_svg(DISC + '<text x="25" y="65" font-size="40" fill="white" font-family="Not Installed">30</text>')


@pytest.mark.parametrize(
    ("root_attributes", "body"),
    [
        ('viewBox="0 0 0.6 1.2"', '<ellipse cx="0.3" cy="0.6" rx="0.3" ry="0.6"/>'),
        ('width="210mm" height="297mm"', '<ellipse cx="99" cy="99" rx="8" ry="16"/>'),
        ('viewBox="0 0 1e6 1e6"', '<ellipse cx="5e5" cy="5e5" rx="2e5" ry="4e5"/>'),
        (FULL_SIZE, f'<rect {FULL_SIZE} fill="white"/><ellipse cx="50" cy="50" rx="1.5" ry="3"/>'),
    ],
)
def test_rasterise_keeps_aspect_ratio_on_any_page(tmp_path, root_attributes, body):
    is_opaque = load_drawing(tmp_path / "a.svg", make_svg(body, root_attributes))[..., 3] > 127
    assert (is_opaque.any(1).sum(), is_opaque.any(0).sum()) == pytest.approx((64, 32), abs=1)


def test_rasterise_text_in_fallback_font(tmp_path):
    try:
        actual = load_drawing(tmp_path / "a.svg", TEXT_SVG)
    except InputError as error:
        if "is installed" not in str(error):
            raise
        pytest.skip("None of the fallback fonts is installed.")
    assert (actual.min(2) > 200).sum() > 100


def test_rasterise_text_without_any_font(tmp_path, monkeypatch):
    monkeypatch.setattr(_svg, "_FALLBACK_FONTS", ("Not Installed Either",))
    with pytest.raises(InputError, match=r"a\.svg has text"):
        load_drawing(tmp_path / "a.svg", TEXT_SVG)


def test_rasterise_missing_glyph(tmp_path):
    with pytest.raises(InputError, match=r"a\.svg.*text to paths"):
        load_drawing(tmp_path / "a.svg", make_svg(DISC + '<text y="50">&#x10FF00;</text>'))


def test_rasterise_zero_size(tmp_path):
    with pytest.raises(InputError, match=r"a\.svg cannot be drawn"):
        load_drawing(tmp_path / "a.svg", make_svg(root_attributes='width="0" height="0"'))


def test_rasterise_restarts_worker_after_timeout(tmp_path, monkeypatch):
    monkeypatch.setattr(_svg, "TIMEOUT_SECONDS", 1)
    noise_filter = '<filter id="f"><feTurbulence baseFrequency="0.1" numOctaves="20"/></filter>'
    slow_path = write_file(tmp_path / "a.svg", make_svg(noise_filter + f'<rect {FULL_SIZE} filter="url(#f)"/>' * 3000))
    with _svg.Rasteriser() as rasteriser:
        with pytest.raises(InputError, match=r"a\.svg is too complex"):
            rasteriser.rasterise(slow_path)
        assert rasteriser.rasterise(write_file(tmp_path / "b.svg", make_svg())).size == (256, 256)
