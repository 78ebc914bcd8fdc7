import asyncio
import gc

import pytest
from starlette.applications import Starlette
from streamlit.testing.v1 import AppTest

from bsscore import InputError
from tests.support.app_driver import get_components
from tests.support.asgi import send_request
from ui.server import downloads
from ui.server.downloads import DOWNLOADS, Download
from ui.server.routes import ROUTES

APP = Starlette(routes=ROUTES)


def register_download(generate, file_name="table.csv"):
    download = Download(generate, file_name)
    DOWNLOADS[download.token] = download
    return download


def post_token(token, base_path=""):
    return asyncio.run(send_request(APP, f"{base_path}/downloads/{token}", method="POST"))


def fetch_file(file_token, base_path="", method="GET"):
    return asyncio.run(send_request(APP, f"{base_path}/downloads/files/{file_token.decode()}", method=method))


@pytest.mark.parametrize("base_path", ["", "/lab/bsscore"])
def test_a_file_is_served_once_as_an_attachment(base_path):
    download = register_download(lambda: "größe", 'Äpfel "1"; a.csv')
    file_token = post_token(download.token, base_path).body
    assert fetch_file(file_token, base_path, "HEAD").status == 200
    response = fetch_file(file_token, base_path)
    assert response.body == "größe".encode("utf-8-sig")
    assert response.headers["content-type"] == "text/csv; charset=utf-8"
    disposition = response.headers["content-disposition"]
    assert disposition == "attachment; filename*=UTF-8''%C3%84pfel%20%221%22%3B%20a.csv"
    assert fetch_file(file_token, base_path).status == 404
    assert post_token(download.token, base_path).body != file_token


def test_a_file_that_is_not_fetched_expires(monkeypatch):
    monkeypatch.setattr(downloads, "FILE_RETENTION_S", 0)
    download = register_download(lambda: b"content")

    async def generate_and_wait():
        response = await send_request(APP, f"/downloads/{download.token}", method="POST")
        await asyncio.sleep(0.01)
        return response

    response = asyncio.run(generate_and_wait())
    assert response.status == 200 and fetch_file(response.body).status == 404


def test_an_input_error_is_returned_as_text():
    def raise_error():
        raise InputError("The queue is full.")

    download = register_download(raise_error)
    response = post_token(download.token)
    assert (response.status, response.body) == (422, b"The queue is full.")


def show_page():
    import streamlit as st

    from ui.components.download import release_unused_downloads, show_download_button

    if content := st.session_state.get("content", "first"):
        show_download_button("Table", lambda: content, file_name="table.csv", key="table")
    release_unused_downloads()


def test_a_token_is_per_session_survives_reruns_and_expires_with_its_button():
    app, other_app = (AppTest.from_function(show_page, default_timeout=60).run() for _ in range(2))
    token, other_token = (get_components(each, "download")[0]["token"] for each in (app, other_app))
    app.session_state["content"] = "second"
    app.run()
    assert fetch_file(post_token(token).body).body == b"second"
    app.session_state["content"] = ""
    app.run()
    gc.collect()
    assert post_token(token).status == 404
    assert fetch_file(post_token(other_token).body).body == b"first"
