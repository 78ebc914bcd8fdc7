"""A tab's work across reloads, lost connections and restarts, and Compare on a phone."""

import re

from playwright.sync_api import expect

from bsscore.audio import encode_wav
from bsscore.samples import load_sample
from tests.browser.test_compare import download_file, get_button, open_array_form
from tests.support.server import find_free_port, serve_app

RECORD_SOCKETS = """
window.sockets = [];
window.WebSocket = class extends WebSocket {
  constructor(...args) { super(...args); sockets.push(this); }
};
"""


def upload_clip(page):
    scene = load_sample("talkers")
    files = [
        {"name": f"recording{n}.wav", "mimeType": "audio/wav", "buffer": encode_wav(channel, scene.rate)}
        for n, channel in enumerate(scene.samples[: 3 * scene.rate].T, start=1)
    ]
    page.locator("input[type=file]").first.set_input_files(files)
    expect(page.get_by_text("3.0 s · 16 kHz · 3 channels")).to_be_visible()
    expect(page.get_by_text("before separation")).to_be_visible()


def test_a_reload_and_a_network_cut_keep_the_work_and_the_jobs(page, server):
    page.add_init_script(RECORD_SOCKETS)
    page.goto(f"{server}/simulate")
    page.get_by_role("spinbutton", name="RT60").fill("0.4")
    page.keyboard.press("Enter")
    page.locator("[data-test-script-state=notRunning]").wait_for()
    page.get_by_role("link", name="Compare", exact=True).click()
    expect(page.locator(".bss-grid")).to_contain_text("dB")
    upload_clip(page)
    open_array_form(page)
    page.get_by_role("combobox", name="Array").click()
    page.get_by_role("option", name="Line").click()
    directions = page.get_by_role("textbox", name="Directions")
    directions.fill("30, 90, 150")
    directions.press("Enter")
    expect(page.get_by_text("directions 30, 90, 150")).to_be_visible()
    page.locator(".st-key-run button").click()
    page.get_by_text(re.compile(r"Recording: recording|1\. Auto ·")).first.wait_for()

    page.reload()
    expect(directions).to_have_value("30, 90, 150")
    expect(get_button(page, "3: recording3.wav")).to_be_visible()
    expect(page.locator(".bss-cell[aria-busy=false]")).to_have_count(1 + 2 * 3)
    expect(get_button(page, "Cancel")).to_have_count(0)

    page.context.set_offline(True)
    page.evaluate("sockets.at(-1).close()")
    page.wait_for_timeout(2500)  # longer than the interval of the session monitor
    page.context.set_offline(False)
    page.wait_for_function("sockets.length > 1 && sockets.at(-1).readyState === WebSocket.OPEN")
    assert "recording" in download_file(page, "Table as CSV").path().read_text(encoding="utf-8-sig")
    get_button(page, "IVA, Source 2").click()
    expect(page.locator(".bss-time")).not_to_contain_text("0:00.0")

    with page.context.expect_page() as duplicate:  # like "Duplicate tab", this copies sessionStorage
        page.evaluate("open(location.href)")
    expect(duplicate.value.get_by_text("Recording: Three talkers")).to_be_visible()
    expect(duplicate.value.get_by_text("earlier work is gone")).to_have_count(0)
    duplicate.value.close()
    page.goto(f"{server}/simulate")
    expect(page.get_by_role("spinbutton", name="RT60")).to_have_value("0.4")


def test_an_open_page_says_that_a_restart_lost_its_work(page):
    port = find_free_port()
    with serve_app(port=port) as url:
        page.goto(url)
        upload_clip(page)
    with serve_app(port=port):
        expect(page.get_by_text("earlier work is gone")).to_be_visible()
        expect(page.get_by_text("Recording: Three talkers")).to_be_visible()
        get_button(page, "Dismiss").click()
        expect(page.get_by_text("earlier work is gone")).to_have_count(0)


def test_on_a_phone_errors_are_beside_their_control_and_the_menu_closes(page, server):
    def check_error_is_below(control):
        error = page.get_by_test_id("stAlertContentError")
        expect(error).to_be_visible()
        page.locator("[data-test-script-state=notRunning]").wait_for()
        assert 0 < error.bounding_box()["y"] - control.bounding_box()["y"] < 220
        assert page.get_by_test_id("stMainBlockContainer").evaluate("main => main.scrollWidth") <= 390

    page.set_viewport_size({"width": 390, "height": 800})
    page.goto(server)
    open_array_form(page)
    directions = page.get_by_role("textbox", name="Directions")
    directions.fill("left")
    directions.press("Enter")
    check_error_is_below(directions)
    expect(page.locator(".st-key-run button")).to_be_in_viewport()

    page.get_by_test_id("stExpandSidebarButton").click()
    page.get_by_role("link", name="Simulate", exact=True).click()
    expect(page.get_by_test_id("stSidebar")).to_have_attribute("data-collapsed", "true")
    distance = page.get_by_role("spinbutton", name="Distance").first
    distance.fill("9")
    distance.press("Enter")
    check_error_is_below(distance)
