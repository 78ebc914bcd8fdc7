"""A client of Streamlit's WebSocket protocol without a browser, so that many can run on one machine."""

import json
import secrets
import time

import numpy as np
import requests
from streamlit.proto.BackMsg_pb2 import BackMsg
from streamlit.proto.ForwardMsg_pb2 import ForwardMsg
from streamlit.proto.WidgetStates_pb2 import WidgetState
from websockets.sync.client import connect

from bsscore.audio import encode_wav

TIMEOUT_S = 180


class ProtocolClient:
    """One tab, initially on the Compare page. token: that of an earlier client, to reload its tab."""

    def __init__(self, url, token=""):
        self.token = token or secrets.token_hex(16)
        self.url, self.http = url, requests.Session()
        self.http.trust_env = False  # no proxy
        self.http.get(f"{url}/_stcore/health").raise_for_status()  # which sets the XSRF cookie
        stream = f"ws{url[4:]}/_stcore/stream"
        protocols = ["streamlit", "no-xsrf-token", f"{self.token}.{token}.load"]
        self.socket = connect(
            stream, subprotocols=protocols, max_size=None, proxy=None, ping_interval=None
        ).__enter__()
        self.elements = {}  # the page's current elements, by delta path
        self.received_bytes = bytearray()  # every message received
        self.errors = []
        self.page = ""  # the URL path for the next rerun
        self._poll_intervals_s = {}
        self.rerun()

    def close(self):
        self.socket.close()
        self.http.close()

    def get_elements(self, kind):
        elements = (element for _, element in sorted(self.elements.items()))
        return [getattr(element, kind) for element in elements if element.WhichOneof("type") == kind]

    def rerun(self, *triggers, fragment=""):
        """Request a rerun with the widget states `triggers`, and return its duration in seconds."""
        request, start = BackMsg(), time.monotonic()
        request.rerun_script.widget_states.widgets.extend(triggers)
        request.rerun_script.fragment_id, request.rerun_script.is_auto_rerun = fragment, bool(fragment)
        request.rerun_script.page_name = self.page
        self.socket.send(request.SerializeToString())
        while not self._receive_message():
            pass
        return time.monotonic() - start

    def click(self, label):
        [button] = [button for button in self.get_elements("button") if button.label == label]
        return self.rerun(WidgetState(id=button.id, trigger_value=True))

    def upload(self, name, samples, rate):
        data, file_id = encode_wav(samples, rate), secrets.token_hex(8)
        self.http.put(
            f"{self.url}/_stcore/upload_file/{self.session_id}/{file_id}",
            files={"file": (name, data)},
            headers={"X-Xsrftoken": self.http.cookies["_streamlit_xsrf"]},
        ).raise_for_status()
        state = WidgetState(id=self.get_elements("file_uploader")[0].id)
        state.file_uploader_state_value.uploaded_file_info.add(file_id=file_id, name=name, size=len(data))
        self.rerun(state)

    def poll(self):
        """Wait and rerun the page's timed fragment, as a browser does. False once there is none."""
        if not self._poll_intervals_s:
            return False
        fragment, interval_s = next(reversed(self._poll_intervals_s.items()))
        time.sleep(interval_s)
        self.rerun(fragment=fragment)
        return True

    def get_viewer_model(self):
        """Return the model of the page's viewer."""
        [viewer] = [
            part for part in self.get_elements("bidi_component") if part.component_name == "bsscore_viewer"
        ]
        return json.loads(viewer.json)["model"]

    def fetch_audio(self, track):
        """Return the first chunk of `track`, peak-normalised, or None if the server does not serve it."""
        response = self.http.get(f"{self.url}/viewer/audio/{track}/0")
        return np.frombuffer(response.content, "<i2") / 32767 if response.ok else None

    def download_file(self, label):
        """Return the response to a click on the download button `label`."""
        components = (json.loads(part.json) for part in self.get_elements("bidi_component"))
        [token] = [data["token"] for data in components if data.get("label") == label]
        response = self.http.post(f"{self.url}/downloads/{token}")
        return self.http.get(f"{self.url}/downloads/files/{response.text}") if response.ok else response

    def has_results_for(self, recording):
        """Return whether the page's mixture, and each method's outputs, explain channel 0 of `recording`."""
        model = self.get_viewer_model()
        groups = [
            [model["mixture"]],
            *(column["tracks"] for column in model["columns"] if column.get("isOutput")),
        ]
        for tracks in groups:
            signals = np.array([self.fetch_audio(track) for track in tracks if track]).T
            expected = recording[: len(signals), 0]
            residual = expected - signals @ np.linalg.lstsq(signals, expected)[0]
            if np.sum(residual**2) > 0.5 * np.sum(expected**2):
                return False
        return len(groups) > 1

    def _receive_message(self):
        """Process one message, and return whether it ended a script run."""
        data = self.socket.recv(TIMEOUT_S)
        self.received_bytes += data
        message = ForwardMsg.FromString(data)
        kind = message.WhichOneof("type")
        if kind == "new_session":
            self.session_id = message.new_session.initialize.session_id
            if not message.metadata.run.fragment_ids:
                self.elements, self._poll_intervals_s = {}, {}
        elif kind == "page_not_found":
            self.errors.append(str(message))
        elif kind == "auto_rerun":
            self._poll_intervals_s[message.auto_rerun.fragment_id] = message.auto_rerun.interval
        elif kind == "delta" and message.delta.HasField("new_element"):
            element = self.elements[tuple(message.metadata.delta_path)] = message.delta.new_element
            if element.HasField("exception") or element.alert.format == element.alert.ERROR:
                self.errors.append(str(element))
        return kind == "script_finished" and message.script_finished != ForwardMsg.FINISHED_EARLY_FOR_RERUN
