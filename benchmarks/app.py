"""Time the app in Chromium, from each click until the response is rendered.

    python -m benchmarks.app [PART ...] [--seconds 300 [--rate 48000] [--mics 8]]
    python -m benchmarks.app --first-visit

It runs Ueda's five methods on the 3-microphone sample, or with --seconds on an upload of three talkers
with references. It then runs each PART, by default all: clicks, downloads, demos, inspect, lab,
responsiveness, first_chart and edits.
--first-visit starts the server with no compiled kernels, as after an install.
"""

import argparse
import statistics
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from urllib.parse import urljoin

import numpy as np
from playwright.sync_api import Locator, Page, sync_playwright

from benchmarks.browser_timing import (
    IDLE,
    print_click_timing,
    time_action,
    time_click,
    time_download,
    wait_until,
)
from benchmarks.timing import print_timing
from bsscore.audio import encode_wav
from bsscore.dsp.geometry import line_array
from bsscore.simulate import random_scene
from tests.support.server import find_chromium, serve_app

REPEATS = 3
N_CELLS = 1 + 3 * 6  # the mixture, then three sources for the reference and five methods

DRAWN = "count('.bss-spectrograms[aria-busy=false]')"
PROGRESS_SHOWN = "count('[class*=st-key-job-progress-]')"
PLAYABLE = f"count('.bss-cell[aria-busy=false]') == {N_CELLS}"
SCORED = "document.querySelector('.bss-grid').textContent.match(/dB/g)?.length == 15"
STALE_COUNT = "count('.bss-grid em')"
# The longest round trip to the server, which a busy page, a busy server or connection limits delay.
START_LATENCY_MONITOR = """() => {
  let [longestMs, isRunning] = [0, true];
  const monitor = (async () => {
    while (isRunning) {
      const due = performance.now() + 50;
      await new Promise((resolve) => setTimeout(resolve, 50));
      await (await fetch("/_stcore/health")).text();
      longestMs = Math.max(longestMs, performance.now() - due);
    }
  })();
  window.stopLatencyMonitor = () => ((isRunning = false), monitor.then(() => longestMs / 1000));
}"""


def get_button(page: Page, name: str) -> Locator:
    """Return the last button whose accessible name contains `name`."""
    return page.get_by_role("button", name=name).last


def get_link(page: Page, name: str) -> Locator:
    """Return the link whose accessible name is `name`."""
    return page.get_by_role("link", name=name, exact=True)


def has_method_count(count: int) -> str:
    """Return the condition that Compare lists `count` methods."""
    return f"count('[class*=st-key-remove-]') == {count}"


def has_plot_count(count: int) -> str:
    """Return the condition that `count` plots are rendered and the app is idle."""
    return f"count('.stPlotlyChart .cartesianlayer .xtick:first-child') == {count} && {IDLE}"


def time_ueda_comparison(page: Page) -> list[float]:
    """Return the seconds until the progress bars show, all outputs are playable, and all are drawn."""
    time_click(get_button(page, "Ueda's comparison"), has_method_count(5))
    return time_click(page.locator(".st-key-run button"), PROGRESS_SHOWN, PLAYABLE, f"{SCORED} && {DRAWN}")


def time_upload(page: Page, seconds: float, rate: int, n_mics: int) -> None:
    """Upload three simulated talkers, each looped with a different period, and print the timings."""
    scene = random_scene(0, mic_positions_m=line_array(n_mics, 0.05), seconds=15, rate=rate)
    assert scene.references is not None and scene.azimuths_deg is not None
    shape = round(seconds * rate), n_mics
    images = [np.resize(image[: -n * rate], shape) for n, image in enumerate(scene.references, start=1)]
    files = {"mixture": np.sum(images, axis=0)} | {
        str(n): image[:, 0] for n, image in enumerate(images, start=1)
    }
    with tempfile.TemporaryDirectory() as directory:
        paths = [Path(directory, f"{name}.wav") for name in files]
        for path, samples in zip(paths, files.values(), strict=True):
            path.write_bytes(encode_wav(samples, rate))
        file_input = page.locator("input[type=file]").first
        elapsed_s = time_action(
            page, lambda: file_input.set_input_files(paths[0]), "hasText('no references')"
        )
        print_timing(f"upload and decode {paths[0].stat().st_size / 1e6:.0f} MB", elapsed_s)
        get_button(page, "References").click()
        file_input = page.get_by_test_id("stPopoverBody").locator("input[type=file]")
        print_timing(
            "add references",
            time_action(page, lambda: file_input.set_input_files(paths[1:]), "hasText('3 refer')"),
        )
    page.keyboard.press("Escape")
    page.get_by_role("combobox", name="Array").click()
    line_option = page.get_by_role("option", name="Line")
    print_timing("draw the spatial spectrum", time_action(page, line_option.click, "count('.bss-curve')"))
    page.get_by_role("textbox", name="Directions").fill(", ".join(map(str, scene.azimuths_deg)))
    page.keyboard.press("Enter")
    page.get_by_role("slider", name="Direction 3").wait_for()


def time_clicks(page: Page) -> None:
    """Print the median time of each click on Compare, with results on the page."""
    selected = "count('.bss-cell[aria-pressed=true][aria-busy=false][data-key=\"{}\"]')"
    steps = {
        "play a track": (get_button(page, "SR-SwIVA, "), selected.format("2-5")),
        "switch track": (get_button(page, "MPDR, "), selected.format("2-1")),
        "seek": (page.get_by_role("slider", name="Playhead"), PLAYABLE),
        "pause": (get_button(page, "Pause"), "!count('.bss-playing')"),
        "log frequency": (get_button(page, "Log frequency"), DRAWN),
        "error view": (get_button(page, "Error against reference"), DRAWN),
        "zoom in, sharpened": (get_button(page, "Zoom in"), DRAWN),
        "reset zoom": (get_button(page, "Reset zoom"), DRAWN),
        "add a method": (get_button(page, "Add a method"), has_method_count(6)),
        "remove a method": (page.locator("[class*=st-key-remove-] button").last, has_method_count(5)),
        "add a direction": (get_button(page, "Add a direction"), f"{STALE_COUNT} == 5"),
        "remove a direction": (get_button(page, "Remove the last direction"), f"{STALE_COUNT} == 0"),
        "go to another page": (get_link(page, "Demos"), f"count('h1') && {IDLE}"),
        "come back": (get_link(page, "Compare"), "count('.bss-player')"),
    }
    target_s = 0.3 if page.get_by_text("Recording: Three talkers").count() else 1  # for the sample
    repetitions = [[time_click(*step)[0] for step in steps.values()] for _ in range(REPEATS)]
    for name, times in zip(steps, zip(*repetitions, strict=True), strict=True):
        print_timing(name, statistics.median(times), target_s)


def time_downloads(page: Page) -> None:
    """Print the time and size of each download."""
    page.get_by_text("Single sources, filters").click()
    for name in "Table as CSV", "Table as LaTeX", "activity.rttm", "filters.npz", "Offline page", "as ZIP":
        seconds, megabytes = time_download(get_button(page, name))
        print_timing(f"{name}, {megabytes:.0f} MB", seconds)


def time_demos(page: Page) -> None:
    """Time saving, opening, downloading and copying a demo."""
    print_click_timing("open the form", get_button(page, "Save as demo"), "count('.stForm')", target_s=1)
    save = page.get_by_role("button", name="Save", exact=True)
    print_click_timing("save", save, "count('[role=dialog] code')", target_s=1)
    page.keyboard.press("Escape")
    get_link(page, "Demos").click()
    saved_demo = page.get_by_role("button", name="Open").first  # the built-in sample is listed after it
    print_click_timing("open, until playable", saved_demo, PLAYABLE, target_s=1)
    wait_until(page, DRAWN)
    seconds, megabytes = time_download(get_button(page, "Demo file"))
    print_timing(f"Demo file, {megabytes:.0f} MB", seconds)
    print_click_timing(
        "continue from a copy", get_button(page, "Continue"), has_method_count(5), PLAYABLE, target_s=1
    )


def time_inspect_page(page: Page) -> None:
    """Time the Inspect tabs of SR-SwIVA. Its SDR curves require repeating the run."""
    opened_s, figure_s = time_click(
        get_link(page, "Inspect"), "hasText('Convergence')", "count('.cartesianlayer')"
    )
    print_timing("open", opened_s, 1)
    print_timing("the visit's first figure", figure_s)
    wait_until(page, has_plot_count(2))
    page.get_by_role("combobox", name="Run").click()
    print_click_timing(
        "the SDR curves", page.get_by_role("option", name="SR-SwIVA"), PROGRESS_SHOWN, has_plot_count(2)
    )
    for name, n_plots in ("Switch", 1), ("Beam patterns", 3), ("Consistency", 4):
        print_click_timing(name, page.get_by_role("tab", name=name), has_plot_count(n_plots), target_s=1)


def time_lab_pages(page: Page) -> None:
    """Time DOA estimation and a sweep, then the pages that do not depend on the recording."""
    get_link(page, "Compare").click()
    print_click_timing("find directions", get_button(page, "Find directions"), PROGRESS_SHOWN, IDLE)
    print_click_timing("open Sweep", get_link(page, "Sweep"), "hasText('Run 15')", target_s=1)
    page.get_by_role("spinbutton", name="Seeds").fill("1")
    page.keyboard.press("Enter")
    print_click_timing("sweep 5 values", get_button(page, "Run 5"), has_plot_count(2))
    print_click_timing(
        "open Simulate", get_link(page, "Simulate"), "hasText('SNR')", has_plot_count(1), target_s=1
    )
    print_click_timing("simulate", get_button(page, "Simulate"), "count('.bss-cell[aria-busy=false]')")
    print_click_timing("open Methods", get_link(page, "Methods"), "count('.katex')", IDLE, target_s=1)
    print_click_timing("open Experiments", get_link(page, "Experiments"), has_plot_count(4), target_s=1)
    get_table_option = page.get_by_test_id("stRadio").get_by_text
    print_click_timing(
        "another table", get_table_option("Kojima"), "hasText('ILRMA')", has_plot_count(4), target_s=1
    )
    time_click(page.get_by_text("Simulated run", exact=True), "hasText('Rooms')")
    for name in "Kojima", "I(a)":
        get_table_option(name).click()
        print_click_timing(
            f"simulated run, {name}",
            page.get_by_role("button", name="Run", exact=True),
            PROGRESS_SHOWN,
            has_plot_count(4),
        )


def time_responsiveness(page: Page) -> None:
    """Time clicks that start long tasks: the delay until progress shows, and the maximum latency."""

    def time_long_task(label: str, target: Locator, started_condition: str, finished_condition: str) -> None:
        page.evaluate(START_LATENCY_MONITOR)
        print_timing(f"{label}: started", time_click(target, started_condition, finished_condition)[0], 1)
        page.wait_for_timeout(1500)  # a download may still be in progress
        print_timing(f"{label}: maximum latency", page.evaluate("stopLatencyMonitor()"), 1)

    spinner = "count('.bss-download button:disabled')"
    get_link(page, "Compare").click()
    for name in "Offline page", "as ZIP":
        time_long_task(name, get_button(page, name), spinner, f"!{spinner}")
    time_long_task("find directions", get_button(page, "Find directions"), PROGRESS_SHOWN, IDLE)
    time_click(get_link(page, "Inspect"), "hasText('Convergence')")
    time_click(page.get_by_role("tab", name="Convergence"), has_plot_count(2))
    page.get_by_role("combobox", name="Run").click()
    time_long_task(
        "the SDR curves", page.get_by_role("option", name="SR-IVA"), PROGRESS_SHOWN, has_plot_count(2)
    )


def time_first_chart(page: Page) -> None:
    """Time a new session's first chart, before any spectrogram has loaded plotly.js."""
    browser = page.context.browser
    assert browser
    with browser.new_page(viewport=page.viewport_size) as tab:
        open_app(tab, urljoin(page.url, "/"))
        opened_s, figure_s = time_click(
            get_link(tab, "Simulate"), "hasText('SNR')", "count('.cartesianlayer')"
        )
    print_timing("open Simulate", opened_s, 1)
    print_timing("its figure", figure_s, 1)


def time_edits(page: Page) -> None:
    """Time clicks while methods run, and clicks that trim the recording or drop a channel."""
    get_link(page, "Compare").click()
    time_click(get_button(page, "Kojima's comparison"), "hasText('tempering')")
    time_click(page.locator(".st-key-run button"), PROGRESS_SHOWN)
    print_timing(
        "add a method during a run",
        time_click(get_button(page, "Add a method"), has_method_count(6), precondition=PROGRESS_SHOWN)[0],
        1,
    )
    response_s, stopped_s = time_click(
        get_button(page, "Cancel"), f"hasText('Stopping') || {IDLE}", IDLE, precondition=PROGRESS_SHOWN
    )
    print_timing("cancel", response_s, 1)
    print_timing("cancel, until all have stopped", stopped_s)
    get_button(page, "Trim").click()
    is_trimmed = r"/\d of \d+\.\d s/.test(document.body.textContent)"
    print_click_timing("trim", page.get_by_test_id("stSlider"), is_trimmed, IDLE, target_s=1)
    page.keyboard.press("Escape")
    get_button(page, "Channels").click()
    print_click_timing(
        "drop a channel", get_button(page, "Remove Mic 2"), "hasText('channels in use')", IDLE, target_s=1
    )


PARTS = {
    "clicks": time_clicks,
    "downloads": time_downloads,
    "demos": time_demos,
    "inspect": time_inspect_page,
    "lab": time_lab_pages,
    "responsiveness": time_responsiveness,
    "first_chart": time_first_chart,
    "edits": time_edits,
}


@contextmanager
def open_page() -> Iterator[Page]:
    """Start Chromium, and yield a blank page."""
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=find_chromium())
        page = browser.new_page(viewport={"width": 1280, "height": 900})
        page.set_default_timeout(600_000)
        page.add_init_script("sessionStorage.clear()")  # so that each page load starts a new workspace
        yield page


def time_first_visit() -> None:
    """Time the first session of a server whose kernel cache is empty."""
    with tempfile.TemporaryDirectory() as empty_cache, ExitStack() as stack:
        page = stack.enter_context(open_page())
        print("The first visit, while the kernels compile")
        launched = time.perf_counter()
        url = stack.enter_context(serve_app(env={"NUMBA_CACHE_DIR": empty_cache}))
        started = time.perf_counter()
        print_timing("server listening, from the command", started - launched)
        is_playable = "count('.bss-cell[aria-busy=false]') > 1"
        print_timing("playable, from opening", time_action(page, lambda: page.goto(url), is_playable), 3)
        print_timing("a click", time_click(get_button(page, "Kojima's comparison"), has_method_count(5))[0])
        time_ueda_comparison(page)
        print_timing("results drawn, from opening", time.perf_counter() - started)


def open_app(page: Page, url: str) -> Page:
    """Load `url` in `page`, and wait until the kernels are compiled. Returns `page`."""
    page.goto(url)
    page.get_by_text("Array and directions (optional)").click()
    wait_until(page, "count('.bss-curve')")  # the spatial spectrum requires the kernels
    return page


def main() -> None:
    """Run the parts that the command line selects."""
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("parts", nargs="*", metavar="PART", default=PARTS)
    parser.add_argument("--seconds", type=float)
    parser.add_argument("--rate", type=int, default=16000)
    parser.add_argument("--mics", type=int, default=3)
    parser.add_argument("--first-visit", action="store_true")
    args = parser.parse_args()
    if args.first_visit:
        return time_first_visit()
    parts = {name: time_part for name, time_part in PARTS.items() if name in args.parts}
    if len(parts) < len(args.parts):
        parser.error(f"PART must be one of {', '.join(PARTS)}")
    with serve_app() as url, open_page() as page:
        targets_s: tuple[float | None, ...]
        if args.seconds:
            print(f"{args.seconds:g} s of {args.mics} microphones at {args.rate / 1000:g} kHz")
            time_upload(open_app(page, url), args.seconds, args.rate, args.mics)
            times, targets_s = time_ueda_comparison(page), (1, None, None)
        else:
            print(f"The 3-microphone sample (median of {REPEATS})")
            runs = [time_ueda_comparison(open_app(page, url)) for _ in range(REPEATS)]
            times, targets_s = np.median(runs, axis=0).tolist(), (0.3, 3, 6)
        for label, elapsed_s, target_s in zip(
            ("progress bars", "playable audio", "all drawn"), times, targets_s, strict=True
        ):
            print_timing(f"Run to {label}", elapsed_s, target_s)
        for name, time_part in parts.items():
            print(f"[{name}]")
            time_part(page)


if __name__ == "__main__":
    main()
