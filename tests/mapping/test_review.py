"""review.html in headless Chromium, opened from its directory."""

import json
import os
import re
import shutil

import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import expect, sync_playwright

from helpers import surveys
from mlf_kelm_jax import recognizer
from mlf_kelm_jax.data import folders
from mlf_kelm_jax.mapping import _inventory, _review, _sign_files, triangulation

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(not (CHROMIUM or os.getenv("CI")), reason="Chromium is not installed"),
]

MARKUP = '=</script><img src=x onerror="document.title=1">'
SIGN_COUNT = 10_000


@pytest.fixture(scope="module")
def page_path(tmp_path_factory):
    """Sign 1 is the least certain, and is named `MARKUP`. The others are speed limits."""
    directory = tmp_path_factory.mktemp("survey #1 é")
    metadata = recognizer.ClassMetadata(code="B14", shows_number=True)
    model = recognizer.load()._replace(
        class_names=(MARKUP, "Speed limit", "Stop"),
        class_metadata=(recognizer.ClassMetadata(), metadata, recognizer.ClassMetadata(code="AB4")),
        country="FR",
    )
    indices = np.arange(SIGN_COUNT)
    points = surveys.convert_offsets(20 * np.column_stack(np.divmod(indices, 100)))
    inventory = _inventory.Inventory(
        triangulation.Locations(points, np.full(SIGN_COUNT, 3.5), np.zeros(SIGN_COUNT)),
        labels=np.where(indices[:, None] == 0, [[0, 1, 2]], [[1, 2, -1]]),
        probabilities=np.outer(np.linspace(0.5, 1, SIGN_COUNT), [1, 0.1, 0]),
        unknown=indices == 0,
        values=np.where(indices == 0, np.nan, 50),
        parents=np.full(SIGN_COUNT, -1),
        view_counts=np.ones(SIGN_COUNT, int),
        times=np.zeros((SIGN_COUNT, 2)),
        has_time_zone=np.ones(SIGN_COUNT, bool),
        crop_counts=(indices < 4).astype(int),
    )
    (directory / "crops").mkdir()
    for index, colour in enumerate(["red", "green", "blue", "white"]):
        Image.new("RGB", (40, 40), colour).save(directory / f"crops/{index + 1}-1.jpg")
    _review.write_page(
        directory / "review.html", _sign_files.generate_rows(inventory, model), inventory, [points], model
    )
    return directory / "review.html"


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM)


@pytest.fixture
def page(browser, page_path):
    """The page, with every network request blocked and listed in `page.network_urls`."""
    with browser.new_context() as context:
        page, errors = context.new_page(), []
        page.network_urls = []
        page.route(
            lambda url: url.startswith("http"),
            lambda route: (page.network_urls.append(route.request.url), route.abort()),
        )
        page.on("pageerror", errors.append)
        page.goto(page_path.as_uri())
        yield page
        assert not errors


def export_file(page, button_text, path):
    with page.expect_download() as download:
        page.get_by_text(button_text).click()
    download.value.save_as(path)
    return path


def test_names_stay_text_and_only_visible_rows_exist(page):
    expect(page.locator(".sign strong").first).to_have_text(MARKUP)
    page.wait_for_load_state("load")
    assert page.locator(".crops img").first.evaluate("image => image.decode().then(() => image.naturalWidth)") == 40
    assert page.title() == "Review signs"
    assert page.locator(".sign").count() < 20
    page.locator("#list").evaluate("list => list.scrollTo(0, 1e9)")
    expect(page.locator(".sign small").last).to_contain_text(f"#{SIGN_COUNT} ")

    page.keyboard.type("/#77")
    expect(page.locator("#counts")).to_contain_text(f"1 of {SIGN_COUNT} shown")
    assert page.network_urls == []
    with page.expect_event("requestfailed"):
        page.get_by_label("Map tiles").check()
    assert page.network_urls[0].startswith("https://tile.openstreetmap.org/")


def test_edits_survive_reload_and_export(page, tmp_path):
    page.keyboard.type("axr")  # Accepts sign 1, rejects sign 2, and starts to rename sign 3.
    page.keyboard.type("b14")
    page.keyboard.press("Tab")
    page.keyboard.type("3,5\n")
    page.get_by_role("listitem").nth(3).get_by_role("button", name="Stop").click()
    page.keyboard.type("xu")
    page.reload()
    expect(page.locator("#counts")).to_contain_text("4 reviewed")
    page.get_by_label("Status").select_option("rejected")
    expect(page.locator(".sign small")).to_contain_text(["#2 "])

    features = json.loads(export_file(page, "Export GeoJSON", tmp_path / "a.geojson").read_bytes())["features"]
    assert len(features) == SIGN_COUNT - 1
    assert [
        [feature["properties"][key] for key in ("id", "name", "unknown", "traffic_sign")] for feature in features[:4]
    ] == [
        [1, MARKUP, False, None],
        [3, "Speed limit", False, "FR:B14[3.5]"],
        [4, "Stop", False, "FR:AB4"],
        [5, "Speed limit", False, "FR:B14[50]"],
    ]
    entries = folders.listing(export_file(page, "Export CSV", tmp_path / "a.csv"))
    assert [entry.label for entry in entries] == [MARKUP, "Speed limit", "Stop"]


def test_click_on_plot_selects_sign(page):
    page.keyboard.type("/limit\n")
    page.locator("canvas").click()
    expect(page.locator('.sign[aria-current="true"] small')).to_contain_text(re.compile(r"#[45]\d{3} "))
