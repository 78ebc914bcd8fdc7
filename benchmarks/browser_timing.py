"""Time a page in Chromium, from a click until the response is rendered.

A condition is JavaScript, in which `count(selector)` and `hasText(text)` query the DOM.
"""

import time
from collections.abc import Callable

from playwright.sync_api import Locator, Page

from benchmarks.timing import print_timing

_HELPERS = """
  const count = (selector) => document.querySelectorAll(selector).length;
  const hasText = (text) => document.querySelector("#root").textContent.includes(text);
"""
# Sets `window.times` to the time from the next pointerdown until the frame where each condition first holds.
_START_TIMER = """(conditions) => { HELPERS
  const predicates = conditions.map((code) => new Function("count", "hasText", `return ${code}`));
  window.times = null;
  addEventListener("pointerdown", ({ timeStamp }) => {
    const times = [];
    const poll = () => {
      while (predicates[times.length]?.(count, hasText)) times.push(performance.now() - timeStamp);
      const elapsedMs = performance.now() - timeStamp;
      if (times.length === predicates.length) window.times = times.map((ms) => ms / 1000);
      // Polling every frame during a long wait would compete with the server for CPU time.
      else if (elapsedMs > 1000) setTimeout(poll, 50);
      else requestAnimationFrame(poll);
    };
    addEventListener("click", () => requestAnimationFrame(poll), { once: true, capture: true });
  }, { once: true, capture: true });
}""".replace("HELPERS", _HELPERS)
IDLE = "count('[data-test-script-state=notRunning]') && !count('[class*=st-key-job-progress-]')"


def wait_until(page: Page, condition: str) -> None:
    """Block until the JavaScript expression `condition` is truthy."""
    page.wait_for_function(f"() => {{ {_HELPERS} return {condition} }}", polling=50)


def time_click(target: Locator, *conditions: str, precondition: str = IDLE) -> list[float]:
    """Click `target` once `precondition` holds. Returns the seconds until each condition held, in order."""
    page = target.page
    wait_until(page, precondition)
    target.hover()
    page.wait_for_timeout(250)
    page.evaluate(_START_TIMER, conditions)
    target.click()
    wait_until(page, "window.times")
    return list(page.evaluate("window.times"))


def print_click_timing(label: str, target: Locator, *conditions: str, target_s: float | None = None) -> None:
    """Click `target`, and print the time until the last condition held."""
    print_timing(label, time_click(target, *conditions)[-1], target_s)


def time_action(page: Page, action: Callable[[], object], condition: str) -> float:
    """Return the seconds from calling `action` until `condition` holds, including Playwright's latency."""
    started = time.perf_counter()
    action()
    wait_until(page, condition)
    return time.perf_counter() - started


def time_download(target: Locator) -> tuple[float, float]:
    """Click `target`. Returns the seconds until the file is on disk, and its size in MB."""
    wait_until(target.page, IDLE)
    target.hover()
    started = time.perf_counter()
    with target.page.expect_download() as download:
        target.click()
    size_bytes = download.value.path().stat().st_size
    seconds = time.perf_counter() - started
    download.value.delete()
    return seconds, size_bytes / 1e6
