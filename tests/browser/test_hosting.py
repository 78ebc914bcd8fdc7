"""A server configured as in the manual: behind nginx, under a sub-path, with a passphrase."""

import re

import requests
from playwright.sync_api import expect

from bsscore.audio import encode_wav
from bsscore.demos import read_demo
from bsscore.demos.store import DemoStore
from bsscore.samples import load_sample
from tests.browser.conftest import TIMEOUT_MS
from tests.support.demos import SPECIAL_CHARACTER_TEXT, make_example_demo
from tests.support.nginx import serve_nginx
from tests.support.server import find_free_port, serve_app
from ui.server.routes import PLOTLY_PATH

TITLE = (
    f"{SPECIAL_CHARACTER_TEXT} :streamlit: :red[a] :material/home: "
    "www.a.example http://b.example c@d.example a -> b"
)
PASSPHRASE = "grüne Äpfel"


def log_in(page, url, passphrase=PASSPHRASE):
    page.goto(url)
    page.get_by_label("Passphrase").fill(passphrase)
    page.get_by_role("button", name="Enter").click()


def click_button(page, name):
    page.get_by_role("button", name=re.compile(f"(^| ){name}$")).last.click()


def download_file(page, name, directory):
    with page.expect_download() as event:
        click_button(page, name)
    path = directory / event.value.suggested_filename
    event.value.save_as(path)
    return path


def get_title(page):
    """The heading's text, without the word joiners that prevent Markdown autolinks."""
    heading = page.get_by_role("heading", level=1)
    text = heading.inner_text().replace("\u2060", "")
    assert heading.locator("a, b, img").count() == 0
    return text


def play_last_track(page):
    page.locator('.bss-cell[aria-busy="false"]').last.click()
    expect(page.locator(".bss-time")).not_to_contain_text(re.compile(r"^0:00(\.0)? "))


def test_a_demo_from_upload_to_deletion_behind_nginx(browser, page, tmp_path):
    port, scene = find_free_port(), load_sample("talkers")
    env = {"BSSCORE_PASSPHRASE": PASSPHRASE, "BSSCORE_DEMOS": str(tmp_path / "demos")}
    server_options = {"env": env, "args": ["--base-path", "/bsscore"], "port": port}
    recording = scene.samples[: 6 * scene.rate]  # over the 1 MB that nginx accepts by default
    with serve_nginx(tmp_path, port) as url, browser.new_context() as guest_context:
        with serve_app(**server_options):
            for path in "/", "/demos", f"/{PLOTLY_PATH}", "/downloads/files/1", "/_stcore/metrics":
                assert requests.get(url + path).status_code == 401
            log_in(page, url, "incorrect")
            expect(page.get_by_text("Incorrect passphrase")).to_be_visible()
            log_in(page, url)
            upload = {
                "name": "mine.wav",
                "mimeType": "audio/wav",
                "buffer": encode_wav(recording, scene.rate),
            }
            page.locator("input[type=file]").first.set_input_files(upload)
            expect(page.get_by_text("6.0 s")).to_be_visible()
            click_button(page, "Run")
            play_last_track(page)
            expect(page.get_by_role("button", name="Cancel")).to_have_count(0)
            assert not (tmp_path / "demos").exists()
            click_button(page, "Save as demo")
            page.get_by_label("Title").fill(TITLE)
            click_button(page, "Save")
            link = page.get_by_role("dialog").locator("code").inner_text()
            assert re.fullmatch(rf"{url}/demos\?demo=[0-9a-f]{{32}}", link)
            page.goto("about:blank")

        with serve_app(**server_options):
            guest_context.set_default_timeout(TIMEOUT_MS)
            guest = guest_context.new_page()
            log_in(guest, link)
            assert get_title(guest) == TITLE
            play_last_track(guest)
            saved = read_demo(download_file(guest, "Demo file", tmp_path))
            assert (saved.comparison.scene.samples == recording).all()
            offline = download_file(guest, "Offline page", tmp_path)
            click_button(guest, "Delete")
            click_button(guest, "Delete permanently")
            expect(guest.get_by_text("not this demo's key")).to_be_visible()
            guest.goto(f"{url}/demos")
            expect(guest.get_by_text("saved no demos")).to_be_visible()

            log_in(page, f"{url}/demos")
            page.get_by_role("button", name="Open", exact=True).first.click()
            click_button(page, "Delete")
            click_button(page, "Delete permanently")
            expect(page.get_by_text("saved no demos")).to_be_visible()
            guest.goto(link)
            expect(guest.get_by_text("There is no such demo")).to_be_visible()

        guest_context.set_offline(True)
        guest.goto(offline.as_uri())
        assert get_title(guest) == TITLE
        play_last_track(guest)
        expect(guest.locator("table")).to_be_visible()
        expect(guest.locator(".js-plotly-plot").first).to_be_visible()


def test_servers_on_one_host_keep_their_sign_ins_and_an_earlier_owner_cookie(page, tmp_path):
    DemoStore(tmp_path, 10**8).save(make_example_demo("Mine"), owner_secret="earlier", listed=False)
    env, port = {"BSSCORE_PASSPHRASE": PASSPHRASE, "BSSCORE_DEMOS": str(tmp_path)}, find_free_port()

    def add_referrer_policy(route):
        response = route.fetch()
        route.fulfill(response=response, headers=response.headers | {"referrer-policy": "no-referrer"})

    with serve_app(env=env, args=["--base-path", "/lab"]) as other_url:
        with serve_app(env=env, port=port) as url:
            page.context.add_cookies([{"name": "bsscore_saver", "value": "earlier", "url": url}])
            page.route(f"{url}/demos", add_referrer_policy, times=1)
            with page.expect_request(lambda request: request.method == "POST") as submission:
                log_in(page, f"{url}/demos")
            assert submission.value.all_headers()["origin"] == "null"
            expect(page.get_by_text("Saved from this browser")).to_be_visible()
            root_cookies = page.context.cookies(f"{url}/another-app")
            assert "earlier" not in [cookie["value"] for cookie in root_cookies]

            log_in(page, f"{other_url}/lab/demos")
            expect(page.get_by_text("Included with bsscore")).to_be_visible()
            assert page.context.cookies(f"{url}/another-app") == root_cookies
            page.reload()
            expect(page.get_by_text("Included with bsscore")).to_be_visible()
            page.goto(f"{url}/demos")
            expect(page.get_by_text("Saved from this browser")).to_be_visible()
        with serve_app(env=env, port=port):
            expect(page.get_by_label("Passphrase")).to_be_visible()  # the open tab asks by itself
