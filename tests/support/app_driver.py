"""Open the app under Streamlit's AppTest, which renders nothing for an `st.App` file itself."""

import base64
import json
import time
from pathlib import Path

import numpy as np
from streamlit.testing.v1 import AppTest

from ui.state import WORKSPACE_KEY
from ui.state.method_entry import MethodEntry
from ui.state.recording import RecordingState
from ui.state.workspace import Workspace

ROOT = Path(__file__).parents[2]


def _run_app_script():
    from streamlit.runtime.scriptrunner import get_script_run_ctx

    import app

    get_script_run_ctx().main_script_path = app.__file__  # links between pages are relative to it
    app.main()


def open_app(page=None, *, before=None):
    """Run the app and return its AppTest.

    page: the stem of a script in pages/.
    before: called with the AppTest before its first run.
    """
    app = AppTest.from_function(_run_app_script, default_timeout=120)
    if before:
        before(app)
    app.run()
    if page:
        switch_page(app, page)
    assert not app.exception
    return app


def switch_page(app, page):
    return app.switch_page(str(ROOT / "pages" / f"{page}.py")).run()


def run_until(app, predicate, *, timeout_s=120):
    """Rerun the page, as its progress fragment does in a browser, until `predicate(app)` is true."""
    deadline = time.monotonic() + timeout_s
    while not predicate(app.run()):
        assert not app.exception
        assert time.monotonic() < deadline, f"predicate was still false after timeout_s={timeout_s}"
        time.sleep(0.1)
    assert not app.exception
    return app


def get_workspace(app):
    return app.session_state[WORKSPACE_KEY]


def run_methods(app):
    """Click Run on Compare, and wait for its jobs."""
    return wait_for_jobs(app.button("run").click().run())


def wait_for_jobs(app):
    return run_until(app, lambda app: not get_workspace(app).get_active_jobs())


def get_components(app, name):
    """Return the data of each mounted component of type `name`: "viewer", "picker" or "download"."""
    mounted = [element.proto for element in app.get("bidi_component")]
    return [json.loads(proto.json) for proto in mounted if proto.component_name == f"bsscore_{name}"]


def preload_state(scene, *entries):
    """Return a callback for `open_app(before=...)` that loads `scene` and (method, settings) `entries`."""

    def set_state(app):
        app.session_state["recording"] = RecordingState(scene)
        app.session_state[WORKSPACE_KEY] = Workspace([MethodEntry(*entry) for entry in entries])

    return set_state


def get_figures(app):
    """Return each plotly figure on the page as the browser receives it, with its arrays decoded."""
    return [json.loads(chart.proto.spec, object_hook=_decode_array) for chart in app.get("plotly_chart")]


def _decode_array(item):
    if "bdata" not in item:
        return item
    shape = [int(size) for size in item.get("shape", "-1").split(",")]
    return np.frombuffer(base64.b64decode(item["bdata"]), item["dtype"]).reshape(shape)
