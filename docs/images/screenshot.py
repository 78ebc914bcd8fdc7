"""Regenerate docs/images/compare.png: `python -m docs.images.screenshot`, on an idle machine."""

from pathlib import Path

from playwright.sync_api import expect, sync_playwright

from tests.support.server import find_chromium, serve_app

with serve_app() as url, sync_playwright() as playwright:
    browser = playwright.chromium.launch(executable_path=find_chromium())
    page = browser.new_page(viewport={"width": 1280, "height": 3200})
    page.set_default_timeout(300_000)
    page.goto(url)
    page.get_by_role("button", name="Ueda's comparison").click()
    page.get_by_role("combobox", name="Method 5").wait_for()
    page.get_by_role("button", name="Add a method").click()
    page.get_by_role("combobox", name="Method 6").wait_for()
    page.locator(".st-key-run button").click()
    expect(page.locator(".bss-cell", has_text="dB")).to_have_count(6 * 3, timeout=300_000)
    page.locator(".bss-spectrograms[aria-busy=false]").wait_for()
    page.get_by_role("slider", name="Playhead").click()
    page.locator(".bss-cell[data-key='1-6']").click()
    page.wait_for_timeout(500)
    viewer_box = page.locator(".bss:has(.bss-player)").bounding_box()
    clip_region = {"x": 0, "y": viewer_box["y"] - 12, "width": 1280, "height": viewer_box["height"] + 24}
    page.screenshot(path=Path(__file__).with_name("compare.png"), clip=clip_region)
