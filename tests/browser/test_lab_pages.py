"""What AppTest cannot do on the lab's pages: click a figure, fetch a download, and navigate between pages."""

import zipfile

from playwright.sync_api import expect

from bsscore import read_scene
from bsscore.samples import SAMPLE_DIRECTORY


def fill_number(page, label, text):
    field = page.get_by_role("spinbutton", name=label, exact=True)
    field.fill(text)
    field.press("Enter")


def test_a_simulated_run_ends_in_figures_and_its_csv_opens_as_a_batch(page, server, tmp_path):
    page.goto(f"{server}/experiments")
    page.get_by_text("Simulated run", exact=True).click()
    page.get_by_role("slider", name="Rooms").press("Home")
    page.get_by_role("button", name="Run", exact=True).click()
    expect(page.get_by_text("2 scenes, 1 seed")).to_be_visible()
    expect(page.locator(".boxlayer .point")).to_have_count(2 * 3)
    with page.expect_download() as download:
        page.get_by_role("button", name="Results as CSV").click()
    download.value.save_as(tmp_path / "mine.csv")
    page.get_by_text("Your batch", exact=True).click()
    page.locator("input[type=file]").set_input_files(tmp_path / "mine.csv")
    expect(page.get_by_role("heading", name="mine.csv")).to_be_visible()
    page.get_by_text("permE, %", exact=True).locator("visible=true").last.click()
    expect(page.locator(".xtitle").first).to_have_text("permE, %")


def test_a_simulated_scene_downloads_and_a_point_of_its_sweep_plays_on_a_click(page, server, tmp_path):
    page.goto(f"{server}/simulate")
    page.locator("input[type=file]").set_input_files(sorted((SAMPLE_DIRECTORY / "dry").glob("[nrs]*.flac")))
    expect(page.get_by_text("Source 3 saturn.flac")).to_be_visible()
    fill_number(page, "Length (s)", "3")
    page.get_by_role("link", name="Methods").click()
    expect(page.get_by_text("When in doubt")).to_be_visible()
    page.get_by_role("link", name="Simulate").click()
    expect(page.get_by_text("Source 3 saturn.flac")).to_be_visible()
    page.get_by_role("button", name="Simulate", exact=True).click()
    with page.expect_download() as download:
        page.get_by_role("button", name="Scene directory as ZIP").click()
    with zipfile.ZipFile(download.value.path()) as archive:
        archive.extractall(tmp_path)
    assert read_scene(tmp_path / "scene").references.shape == (3, 48000, 3)

    page.get_by_role("button", name="Separate it on Compare").click()
    expect(page.get_by_text("3.0 s · 16 kHz · 3 channels")).to_be_visible()
    page.get_by_role("link", name="Sweep").click()
    fill_number(page, "Seeds", "1")
    page.get_by_role("button", name="Run 5 separations").click()
    point = page.locator(".js-plotly-plot").first.locator(".points path").nth(3)
    # Plotly listens on an overlay above the points.
    point.hover(force=True)
    point.click(force=True)
    expect(page.get_by_text("SR-SwIVA, spatial_weight 0.2, seed 0").first).to_be_visible()
