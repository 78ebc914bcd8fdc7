"""The app's main workflow, in a browser."""

import io
import re
import zipfile

import numpy as np
import pytest
import soundfile
from playwright.sync_api import expect

from bsscore.audio import encode_wav
from bsscore.samples import load_sample
from tests.support.comparisons import SPECIAL_CHARACTER_TEXT
from tests.support.server import serve_app


def get_button(page, name):
    return page.get_by_role("button", name=name)


def get_handle(page, number):
    return page.get_by_role("slider", name=f"Direction {number}")


def open_array_form(page):
    page.get_by_text("Array and directions (optional)").click()


def upload_recording(page, samples, rate):
    file = {"name": "recording.wav", "mimeType": "audio/wav", "buffer": encode_wav(samples, rate)}
    page.locator("input[type=file]").first.set_input_files(file)


def drop_at_90_degrees(page):
    ring = page.locator("circle.bss-ring").bounding_box()
    page.mouse.move(ring["x"] + ring["width"] / 2, ring["y"], steps=3)
    page.mouse.up()


def download_file(page, name):
    with page.expect_download() as download:
        get_button(page, name).click()
    return download.value


def test_upload_drag_run_play_switch_download(page, server):
    scene, requests = load_sample("talkers"), []
    mixture = scene.samples[: 6 * scene.rate]
    page.on("request", lambda request: requests.append(request))
    page.goto(server)
    open_array_form(page)
    array = page.get_by_role("combobox", name="Array")
    expect(array).to_have_value("Line")
    upload_recording(page, mixture, scene.rate)
    expect(page.get_by_text("6.0 s · 16 kHz · 3 channels · no references")).to_be_visible()

    # A page renders incrementally, and the sample's fields remain until the rerun finishes.
    directions = page.get_by_role("textbox", name="Directions")
    expect(array).to_have_value("Unknown")
    expect(directions).to_have_count(0)
    array.click()
    page.get_by_role("option", name="Line").click()
    directions.fill("30, 60, 149")
    directions.press("Enter")
    expect(get_handle(page, 2)).to_have_attribute("aria-valuenow", "60")
    get_handle(page, 2).hover()
    page.mouse.down()
    drop_at_90_degrees(page)
    expect(directions).to_have_value("30, 90, 149")
    get_handle(page, 3).press("ArrowUp")
    expect(directions).to_have_value("30, 90, 150")

    get_button(page, "Ueda's comparison").click()
    expect(page.get_by_role("combobox", name="Method 5")).to_be_visible()
    page.locator(".st-key-run button").click()
    expect(page.locator(".bss-cell[aria-busy=false]")).to_have_count(1 + 5 * 3)
    get_button(page, "SR-SwIVA, Source 2").click()
    expect(page.locator(".bss-time")).not_to_contain_text("0:00.0")
    page.keyboard.press("ArrowLeft")
    expect(page.locator(".bss-cell[aria-pressed=true]")).to_have_attribute("aria-label", "SwIVA, Source 2")
    page.get_by_label("Name of source 2").fill(SPECIAL_CHARACTER_TEXT)
    page.keyboard.press("Enter")
    expect(page.locator(".bss-table")).to_contain_text(SPECIAL_CHARACTER_TEXT)
    expect(get_button(page, "Pause")).to_be_visible()  # the rerun did not stop playback

    page.locator(".bss-spectrograms[aria-busy=false]").wait_for()
    with page.expect_response(re.compile(r"/viewer/tiles/")) as tile_response:
        get_button(page, "Zoom in").click()
    start, stop = np.frombuffer(tile_response.value.body()[:8], "<i4")
    assert abs(stop - start - len(mixture) / 2) <= 1

    first, second = download_file(page, "Everything as ZIP"), download_file(page, "Table as CSV")
    archive = zipfile.ZipFile(first.path())
    parts = [name for name in archive.namelist() if re.fullmatch(r"5 SR-SwIVA/.*\.wav", name)]
    assert len(parts) == 3  # a determined method leaves no residual
    total = sum(soundfile.read(io.BytesIO(archive.read(name)))[0] for name in parts)
    assert np.ptp(total - mixture[:, 0]) < 2e-5  # the sources have no DC offset
    assert "--doa 30 90 150" in archive.read("repeat-5.sh").decode()
    assert second.path().read_bytes() == archive.read("metrics.csv")

    page.get_by_role("link", name="Methods").click()
    expect(page.locator(".bss-player")).to_have_count(0)
    page.get_by_role("link", name="Compare").click()
    expect(page.get_by_label("Name of source 2")).to_have_value(SPECIAL_CHARACTER_TEXT)
    expect(get_button(page, "Reset zoom")).to_be_enabled()
    expect(directions).to_have_value("30, 90, 150")
    assert download_file(page, "Table as CSV").url != second.url  # the URL is independent of the content
    assert page.evaluate("window.broken") is None
    assert [each.url for each in requests if not each.url.startswith((server, "data:", "blob:"))] == []
    fetches = [
        each.method for each in requests if "/downloads/" in each.url and each.resource_type == "fetch"
    ]
    assert fetches == ["POST"] * 3  # only the download manager fetched the files
    assert page.evaluate("/native code/.test(window.fetch)")


@pytest.mark.parametrize("chart_first", [False, True])
def test_the_viewer_and_streamlit_charts_both_zoom_in_either_load_order(page, server, chart_first):
    """Each has its own copy of plotly.js, and each copy sets window.Plotly."""

    def zoom_by_dragging(plot):
        read_range = "plot => plot.layout.xaxis.range"
        drag_layer = plot.locator(".nsewdrag").first
        drag_layer.scroll_into_view_if_needed()
        box, (start, stop) = drag_layer.bounding_box(), plot.evaluate(read_range)
        page.mouse.move(box["x"] + box["width"] / 4, box["y"] + box["height"] / 4)
        page.mouse.down()
        page.mouse.move(box["x"] + box["width"] * 3 / 4, box["y"] + box["height"] * 3 / 4, steps=4)
        page.mouse.up()
        page.wait_for_function(
            "([plot, span]) => plot.layout.xaxis.range[1] - plot.layout.xaxis.range[0] < 0.7 * span",
            arg=[plot.element_handle(), stop - start],
        )

    def zoom_chart():
        page.get_by_role("link", name="Simulate", exact=True).click()
        expect(page.get_by_role("heading", name="Simulate")).to_be_visible()
        page.locator("[data-test-script-state=notRunning]").wait_for()
        zoom_by_dragging(page.locator(".stPlotlyChart .js-plotly-plot").first)
        page.get_by_role("link", name="Compare", exact=True).click()

    def zoom_viewer():
        page.locator(".bss-spectrograms[aria-busy=false]").wait_for()
        page.locator("[data-test-script-state=notRunning]").wait_for()
        zoom_by_dragging(page.locator(".bss-spectrograms .js-plotly-plot"))
        get_button(page, "Reset zoom").click()
        expect(get_button(page, "Reset zoom")).to_be_disabled()

    page.goto(server)
    if chart_first:
        zoom_chart()
    expect(page.locator(".bss-grid")).to_contain_text("dB")
    zoom_viewer()
    zoom_chart()
    zoom_viewer()


def test_a_drag_keeps_the_other_directions_that_were_just_typed(page, server):
    page.goto(server)
    open_array_form(page)
    expect(get_handle(page, 3)).to_be_visible()
    directions = page.get_by_role("textbox", name="Directions")
    directions.fill("30, 60, 120")
    get_handle(page, 2).hover()
    page.mouse.down()  # this blurs and submits the text field
    expect(get_handle(page, 3)).to_have_attribute("aria-valuenow", "120")
    drop_at_90_degrees(page)
    expect(directions).to_have_value("30, 90, 120")


def test_a_deep_link_works_on_a_cold_server(page):
    with serve_app() as url:
        page.goto(f"{url}/methods")
        expect(page.get_by_role("heading", name="Methods", exact=True)).to_be_visible()
        page.get_by_role("link", name="Compare").click()
        expect(page.locator(".bss-grid")).to_contain_text("dB")


def test_a_field_that_loads_after_a_rerun_still_has_its_value(page, server):
    pending_routes = []
    page.route("**/TextInput.*", lambda route: pending_routes.append(route))
    page.goto(server)
    open_array_form(page)
    get_button(page, "Kojima's comparison").click()
    expect(page.get_by_role("combobox", name="Method 5")).to_be_visible()
    (route,) = pending_routes
    route.continue_()
    expect(page.get_by_role("textbox", name="Directions")).to_have_value("30, 90, 150")
