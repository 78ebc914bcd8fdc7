"""The player, the table and the spectrograms, on the offline page and in a notebook."""

import re
from dataclasses import replace

import pytest
from playwright.sync_api import expect

from bsscore.report import offline_html
from bsscore.report import page as embedding
from tests.support.comparisons import RATE, SPECIAL_CHARACTER_TEXT, make_scored_comparison

PLOT = "document.querySelector('.js-plotly-plot')"


@pytest.fixture(scope="module")
def html():
    return offline_html(make_scored_comparison(), title=SPECIAL_CHARACTER_TEXT, notes=SPECIAL_CHARACTER_TEXT)


@pytest.fixture
def offline_page(page, html, tmp_path):
    (tmp_path / "page.html").write_text(html, encoding="utf-8")
    page.context.set_offline(True)
    page.goto((tmp_path / "page.html").as_uri())
    wait_for_spectrograms(page)
    return page


def wait_for_spectrograms(page):
    page.locator(".bss-spectrograms[aria-busy=false]").wait_for()


def click_button(page, name):
    page.get_by_role("button", name=name, exact=True).click()


def get_selected_cell(page):
    return page.locator(".bss-cell[aria-pressed=true]")


def test_keyboard_controls_playback_and_names_are_escaped(offline_page):
    expect(offline_page.get_by_role("heading")).to_have_text(SPECIAL_CHARACTER_TEXT)
    assert offline_page.evaluate("[window.broken, document.images.length]") == [None, 0]
    get_selected_cell(offline_page).focus()
    offline_page.keyboard.press("Space")
    expect(offline_page.locator(".bss-time")).not_to_contain_text("0:00.0")
    for key, label in [
        ("ArrowDown", f"Reference, {SPECIAL_CHARACTER_TEXT}"),
        ("ArrowDown", "Reference, Source 2"),
        ("ArrowRight", "Good, Source 2"),
        ("3", f"{SPECIAL_CHARACTER_TEXT}, Source 2"),
        ("m", "Mixture"),
    ]:
        offline_page.keyboard.press(key)
        expect(get_selected_cell(offline_page)).to_have_attribute("aria-label", label)
    expect(offline_page.get_by_role("button", name="Pause")).to_be_visible()


def test_a_blind_test_hides_everything_until_all_are_ranked(offline_page):
    track = offline_page.get_by_role("button", name="Good, Source 2").get_attribute("data-track")
    letters = set()
    while len(letters) < 2:  # both orders occur
        if letters:
            click_button(offline_page, "Blind test")
        click_button(offline_page, "Blind test")
        letter = offline_page.locator(f"[data-track='{track}']").get_attribute("aria-label")[0]
        letters.add(letter)
    assert not re.search("Good|dB", offline_page.locator(".bss").inner_text())
    assert "Good" not in offline_page.locator(".bss-player").inner_html()
    offline_page.get_by_label("Rank of A").select_option("2")
    expect(offline_page.get_by_role("button", name="Reveal")).to_be_disabled()
    offline_page.get_by_label("Rank of B").select_option("1")
    click_button(offline_page, "Reveal")
    expect(offline_page.locator(".bss-grid")).to_contain_text(f"{letter}: Good")
    expect(offline_page.locator(".bss-table")).to_be_visible()


def test_spectrograms_share_their_scale_zoom_and_hover(offline_page):
    def get_mean_levels_db():
        return offline_page.evaluate(
            f"{PLOT}.data.map(({{ z }}) => z[60].reduce((a, b) => a + b) / z[60].length)"
        )

    before = get_mean_levels_db()
    click_button(offline_page, "Error against reference")
    wait_for_spectrograms(offline_page)
    after = get_mean_levels_db()  # by column: mixture, reference, and the two runs
    assert after[3:6] == before[3:6]
    assert after[6] - before[3] == pytest.approx(-17, abs=1)  # two interferers at -20 dB
    assert after[9] - after[6] == pytest.approx(9.5, abs=0.5)

    panel = offline_page.locator(".bss-panel").nth(4)
    panel.scroll_into_view_if_needed()
    box = panel.bounding_box()
    offline_page.mouse.move(box["x"] + box["width"] / 4, box["y"] + box["height"] / 4)
    expect(offline_page.locator(".bss-panel output:visible")).to_have_text([re.compile(r"-\d+ dB")] * 12)
    offline_page.mouse.down()
    offline_page.mouse.move(box["x"] + box["width"] * 3 / 4, box["y"] + box["height"] * 3 / 4, steps=4)
    offline_page.mouse.up()
    expect(offline_page.get_by_role("button", name="Reset zoom")).to_be_enabled()
    click_button(offline_page, "Log frequency")
    wait_for_spectrograms(offline_page)
    layout = offline_page.evaluate(f"{PLOT}.layout")
    for axis in ("xaxis", "xaxis4"):
        assert layout[axis]["range"] == pytest.approx([0.5, 1.5], abs=0.03)
    assert [2**end for end in layout["yaxis3"]["range"]] == pytest.approx([1000, 3000], abs=60)


def test_two_results_show_in_one_notebook(page, monkeypatch):
    monkeypatch.setattr(embedding, "MAX_NOTEBOOK_SAMPLES", 4 * 5 * RATE)
    comparison = make_scored_comparison(seconds=7)
    separation = replace(comparison.runs[0].separation, reference_mic=1)
    page.set_content(separation._repr_html_() + comparison._repr_html_())
    expect(page.locator(".bss-cell")).to_have_count(4 + 10)
    expect(page.locator(".bss-table")).to_contain_text(["Level re mixture", "SDR improvement"])
    expect(page.get_by_text("contains the first 5 s")).to_have_count(2)
    click_button(page, "IVA, Source 3")
    expect(page.locator(".bss-time").first).to_have_text(re.compile(r"(?!0:00\.0).{6} / 0:05\.0"))
