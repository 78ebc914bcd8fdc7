"""The lanes, the remix and its downloads, on a demo with known turns; and the Save dialog."""

import re
from dataclasses import replace

import numpy as np
import pytest
from playwright.sync_api import expect

from bsscore import read_audio
from bsscore.comparison import Comparison
from bsscore.demos import Demo
from bsscore.formats.rttm import read_rttm
from bsscore.report import offline_html
from tests.support.comparisons import RATE, make_noise, make_run, make_scene
from tests.support.demos import encode_demo

TURNS = [(0, 1, 4), (1, 6, 10), (2, 9, 12), (0, 14, 16)]
NAMES = ("Ann", "Bo", "Zoë")


def make_conversation():
    sources = make_noise(seconds=18)
    gates = np.zeros_like(sources)
    for index, start_s, end_s in TURNS:
        gates[start_s * RATE : end_s * RATE, index] = 1
    scene = make_scene(sources * gates)
    directions = {
        "doa_tracks_deg": np.where(gates[:: RATE // 2], [30.0, 90, 150], np.nan).T,
        "doa_hop_s": 0.5,
    }
    run = make_run(scene, sources * gates, (0, 1, 2), leak=0, **directions)
    return Comparison(scene, (run,), NAMES)


def click_button(page, name):
    page.get_by_role("button", name=name, exact=True).click()


def expect_playhead(page, seconds):
    assert float(page.get_by_label("Playhead").get_attribute("aria-valuenow")) == pytest.approx(
        seconds, abs=0.2
    )


def open_demo(page, server, comparison):
    page.goto(f"{server}/demos")
    upload = {"name": "a.bssdemo", "mimeType": "application/zip", "buffer": encode_demo(Demo(comparison))}
    page.locator("input[type=file]").set_input_files(upload)


def download_file(page, name, directory):
    with page.expect_download() as event:
        click_button(page, name)
    event.value.save_as(path := directory / event.value.suggested_filename)
    return path


def test_lanes_step_through_turns_and_overlaps_offline(page):
    page.set_viewport_size({"width": 390, "height": 800})
    page.set_content(offline_html(make_conversation()))
    for name, seconds in [("Next turn", 1), ("Next turn", 6), ("Next overlap", 9), ("Previous turn", 6)]:
        click_button(page, name)
        expect_playhead(page, seconds)
    click_button(page, "Solo Ann")
    page.keyboard.press("n")
    expect_playhead(page, 14)
    page.keyboard.press("o")
    expect(page.get_by_text("There is no later overlap")).to_be_visible()

    boxes = page.locator(".bss-directions path").evaluate_all(
        "paths => paths.map((path) => path.getBBox()).map(({ x, y, width }) => [x, x + width, -y])"
    )
    assert boxes == [[1.25, 15.75, 30], [6.25, 9.75, 90], [9.25, 11.75, 150]]
    click_button(page, "Show less time")
    lane = page.get_by_role("group", name="Lane of Bo").locator("svg")
    lane.click()  # the centre of the 6 s around the playhead
    expect_playhead(page, 14)
    assert float(lane.get_attribute("viewBox").split()[2]) == pytest.approx(6)
    expect(page.get_by_role("button", name=re.compile("Download"))).to_have_count(0)
    assert page.evaluate("document.documentElement.scrollWidth") <= 390


def test_downloads_follow_mute_gain_and_merge(page, server, tmp_path):
    comparison = make_conversation()
    ann, bo, zoe = comparison.runs[0].separation.sources.T
    open_demo(page, server, comparison)
    click_button(page, "Mute Bo")
    page.get_by_label("Gain of Ann").fill("-6")
    remix, _ = read_audio(download_file(page, "Download the remix", tmp_path))
    assert remix[:, 0] == pytest.approx(10 ** (-6 / 20) * ann + zoe, abs=1e-6)

    page.get_by_label("Merge Zoë").select_option(label="Merge into Ann")
    page.get_by_label("Audio format").select_option("flac")
    path = download_file(page, "Download Ann", tmp_path)
    assert path.name == "noise - IVA - 1+3 Ann.flac"
    assert read_audio(path)[0][:, 0] == pytest.approx(ann + zoe, abs=1e-6)
    turns = read_rttm(download_file(page, "Download the turns as RTTM", tmp_path))
    assert np.array(turns) == pytest.approx(np.array([(index % 2, *span) for index, *span in TURNS]), abs=0.1)

    page.get_by_label("Merge Ann").select_option(label="Split again")
    assert read_audio(download_file(page, "Download Bo", tmp_path))[0][:, 0] == pytest.approx(bo, abs=1e-6)
    expect(page.get_by_role("group", name=re.compile("Lane of"))).to_have_count(3)
    click_button(page, "Play remix")
    expect(page.locator(".bss-time")).not_to_contain_text("0:00.0")


def test_a_recording_at_2_khz_plays(page):
    comparison = make_conversation()
    run = replace(comparison.runs[0], separation=replace(comparison.runs[0].separation, rate=2000))
    page.set_content(Comparison(replace(comparison.scene, rate=2000), (run,))._repr_html_())
    page.locator(".bss-cell[aria-busy=false]").last.click()
    expect(page.locator(".bss-time")).to_have_text(re.compile(r"0:0[1-9].\d / 1:12.0"))
    expect(page.get_by_text("could not be loaded")).to_have_count(0)


def test_a_double_click_on_save_stores_one_demo_and_its_link_does_not_follow_to_another(page, server):
    open_demo(page, server, make_conversation())
    page.get_by_role("button", name="Save as demo").click()
    page.get_by_label("Title").fill("Demo A")
    page.get_by_role("button", name="Save", exact=True).dblclick(delay=120)
    link = page.get_by_role("dialog").locator("code")
    expect(link).to_contain_text("demos?demo=")
    expect(page.get_by_role("button", name="Save", exact=True)).to_be_disabled()
    page.go_back()
    expect(page.get_by_text("Demo A", exact=True)).to_have_count(1)
    upload = {"name": "b.bssdemo", "mimeType": "application/zip"}
    page.locator("input[type=file]").set_input_files(
        upload | {"buffer": encode_demo(Demo(make_conversation(), "Demo B"))}
    )
    expect(page.get_by_role("heading", name="Demo B")).to_be_visible()
    expect(page.locator(".bss-lanes")).to_be_visible()
    expect(link).to_have_count(0)


def test_typing_in_the_save_dialog_continues_while_methods_finish(page, server):
    page.goto(server)
    page.get_by_role("button", name="Add a method").click()
    page.get_by_role("combobox", name="Method 4").wait_for()
    page.get_by_role("button", name=re.compile("(^| )Run$")).click()
    progress = page.locator(".st-key-job-progress-runs")
    progress.wait_for()
    page.get_by_role("button", name="Save as demo").click()
    dialog, typed = page.get_by_role("dialog"), ""
    expect(dialog).to_contain_text(re.compile("results of Auto.*still running", re.S))
    dialog.get_by_label("Notes").click()
    while len(typed) < 30 or re.search("%|Waiting", "".join(progress.all_text_contents())):
        page.keyboard.type("abc", delay=100)
        typed += "abc"
    page.keyboard.type(ending := " and the end", delay=100)
    assert dialog.get_by_label("Notes").input_value() == typed + ending
