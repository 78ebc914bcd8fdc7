import io
import zipfile

import numpy as np

from bsscore import read_scene
from bsscore.audio import encode_wav
from bsscore.simulate import encode_scene_zip
from tests.support.app_driver import get_components, get_figures, open_app, run_until, switch_page


def run_simulation(app):
    app.button(key="simulate-run").click()
    run_until(app, lambda app: get_components(app, "viewer"))
    return app.session_state["simulation"].job.result


def upload_files(app, index, files):
    app.file_uploader[index].set_value([(name, data, "audio/wav") for name, data in files.items()]).run()
    assert not app.exception


def test_plotted_room_is_simulated_persisted_and_passed_to_compare(tmp_path):
    app = open_app("simulate")
    app.selectbox(key="room-shape").set_value("Circle").run()
    app.number_input(key="room-mics").set_value(4)
    app.number_input(key="simulate-azimuth-0").set_value(270)
    app.number_input(key="mix-length").set_value(2).run()
    first_source = get_figures(app)[0]["data"][1]
    np.testing.assert_allclose([first_source["x"][1], first_source["y"][1]], [2.9, 2.0 - 1.2])
    scene = run_simulation(app)
    assert (scene.references.shape, scene.azimuths_deg) == ((3, 32000, 4), (270, 90, 150))

    zipfile.ZipFile(io.BytesIO(encode_scene_zip(scene))).extractall(tmp_path)
    np.testing.assert_array_equal(read_scene(tmp_path / "scene").references, scene.references)

    switch_page(switch_page(app, "methods"), "simulate")
    assert get_components(app, "viewer")
    assert not app.warning
    assert "earlier form" in app.number_input(key="mix-seed").set_value(1).run().warning[0].value
    app.button(key="simulate-use").click().run()
    assert app.session_state["recording"].full_scene is scene
    assert app.session_state["recording"].reference_files[1] == "Night train"
    assert app.button(key="run")


def test_sources_can_be_dropped_and_reordered():
    app = open_app("simulate")
    app.multiselect[0].unselect("Recipe").run().multiselect[0].unselect("Saturn").run()
    app.multiselect[0].select("Guitar").run().multiselect[0].select("Recipe").run()
    switch_page(switch_page(app, "methods"), "simulate")
    assert app.multiselect[0].value == ["Night train", "Guitar", "Recipe"]
    assert get_figures(app)[0]["data"][2]["hovertext"][1].startswith("Guitar: 90°")


def test_source_outside_the_room_is_reported_and_still_plotted():
    app = open_app("simulate")
    app.number_input(key="simulate-distance-1").set_value(9).run()
    assert "Source 2 is outside" in app.error[0].value
    assert get_figures(app)[0]["data"][2]["y"][1] == 11
    assert not [button for button in app.button if button.key == "simulate-run"]


def test_uploaded_sources_and_responses_are_paired_in_natural_order_and_persist():
    app = open_app("simulate")
    noise = 0.1 * np.random.default_rng(0).standard_normal((2, 8000))
    upload_files(
        app,
        0,
        {"10 *b*.wav": encode_wav(noise[1], 8000), "2.wav": encode_wav(noise[0], 8000), "x.wav": b"no"},
    )
    assert "is not an audio file" in app.error[0].value
    assert app.multiselect(key="dry-list-1").value == ["2.wav", "10 *b*.wav"]

    app.radio(key="room-kind").set_value("Measured impulse responses").run()
    assert "2 dry sources and 0 impulse responses" in app.error[-1].value
    taps = np.zeros((2, 16, 2))
    taps[:, 0] = [[0.5, 0.25], [0.5, -0.5]]
    upload_files(app, 1, {f"rir{n}.wav": encode_wav(taps[n], 8000) for n in (1, 0)})
    scene = run_simulation(switch_page(switch_page(app, "methods"), "simulate"))
    for image, dry, response in zip(scene.references, noise, taps, strict=True):
        expected = np.outer(dry, response[0])
        np.testing.assert_allclose(image / image.std(), expected / expected.std(), atol=1e-4)
    assert scene.mic_positions_m is None
