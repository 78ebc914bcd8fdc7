"""Several sessions on one real server."""

import io
import time
import zipfile
from contextlib import ExitStack, closing

import pytest
import requests
from streamlit.proto.BackMsg_pb2 import BackMsg
from streamlit.proto.ForwardMsg_pb2 import ForwardMsg
from streamlit.proto.WidgetStates_pb2 import WidgetState
from websockets.sync.client import connect

from bsscore.samples import load_sample
from tests.support.mixtures import make_burst_scene
from tests.support.server import serve_app
from tests.support.visitor import ProtocolClient


@pytest.fixture(scope="module")
def url():
    with serve_app(env={"BSSCORE_KEEP_S": "1"}) as server_url:
        yield server_url


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.2)


def test_uploads_of_equal_name_and_size_are_isolated_and_freed_with_their_session(url):
    scene = load_sample("talkers")
    first, second = (scene.samples[start * scene.rate :][: 4 * scene.rate] for start in (1, 8))
    with closing(ProtocolClient(url)) as open_client:
        with closing(ProtocolClient(url)) as closing_client:
            for client, recording in (open_client, first), (closing_client, second):
                client.upload("take.wav", recording, scene.rate)
                client.click("Run")
            while open_client.poll() | closing_client.poll():
                pass
            assert open_client.has_results_for(first) and not open_client.has_results_for(second)
            assert closing_client.has_results_for(second)
            assert open_client.errors == closing_client.errors == []
            track = closing_client.get_viewer_model()["mixture"]
            assert "content-encoding" not in closing_client.http.get(f"{url}/viewer/audio/{track}/0").headers
            assert track.encode() not in open_client.received_bytes
        # The URL is valid exactly as long as the audio is in memory.
        wait_until(lambda: open_client.fetch_audio(track) is None)
        assert open_client.has_results_for(first)


def test_without_a_passphrase_a_proxy_is_rejected(url):
    assert requests.get(url).status_code == 200
    for header in {"Host": "lab.example"}, {"X-Forwarded-For": "127.0.0.1"}:
        response = requests.get(f"{url}/demos", headers=header)
        assert response.status_code == 403 and "BSSCORE_PASSPHRASE" in response.text


def test_a_rerun_with_stale_widget_states_keeps_the_upload(url):
    with closing(ProtocolClient(url)) as client:
        [pills] = client.get_elements("button_group")
        selection = WidgetState(id=pills.id)
        selection.string_array_value.data.append(pills.options[0].content)
        client.rerun(selection)
        client.upload("mine.wav", make_burst_scene(16000, 2) / 20, 16000)
        client.rerun(selection)  # a browser sends the old page's values until the rerun finishes
        assert any(text.body.startswith("**mine**") for text in client.get_elements("markdown"))


def test_downloads_arrive_beside_six_waiting_visitors_and_after_a_reload():
    scene = load_sample("talkers")
    with serve_app() as url, ExitStack() as stack:
        client, *others = [stack.enter_context(closing(ProtocolClient(url))) for _ in range(7)]
        for other in others:
            other.upload("other.wav", scene.samples, scene.rate)
            iterations = next(
                field for field in other.get_elements("number_input") if "-iva-0-iterations" in field.id
            )
            other.rerun(WidgetState(id=iterations.id, double_value=10_000))
        for other in others:
            other.click("Run")
        for index in range(12):
            others[index % 6].rerun()
            assert client.download_file("Table as CSV").text.count("SR-SwIVA") >= 3
        assert all(b"in the queue" in other.received_bytes for other in others[1:])
        client.close()
        reloaded = stack.enter_context(closing(ProtocolClient(url, client.token)))
        assert reloaded.get_viewer_model() == client.get_viewer_model()
        for tab in client, reloaded:  # a reconnection keeps the old page's buttons
            assert (
                zipfile.ZipFile(io.BytesIO(tab.download_file("Everything as ZIP").content)).testzip() is None
            )


def test_only_the_tab_token_resumes_a_session(url):
    with closing(ProtocolClient(url)) as client:
        client.upload("mine.wav", make_burst_scene(16000, 2) / 20, 16000)
        protocols = ["streamlit", "no-xsrf-token", client.session_id]  # as Streamlit's own frontend sends it
        with connect(f"ws{url[4:]}/_stcore/stream", subprotocols=protocols, proxy=None) as socket:
            socket.send(BackMsg(rerun_script={}).SerializeToString())
            while not (message := ForwardMsg.FromString(socket.recv(60))).HasField("new_session"):
                pass
            assert message.new_session.initialize.session_id != client.session_id
        with closing(ProtocolClient(url, "unknown")) as other:
            assert b"earlier work is gone" in other.received_bytes and b"**mine**" not in other.received_bytes
        assert b"earlier work is gone" not in client.received_bytes
