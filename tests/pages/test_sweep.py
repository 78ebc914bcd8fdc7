import csv
from dataclasses import replace

import pytest

from bsscore.methods import parse_method
from bsscore.samples import SAMPLES
from bsscore.simulate import random_scene
from tests.support.app_driver import (
    get_components,
    get_figures,
    open_app,
    preload_state,
    run_until,
    switch_page,
)
from ui.server.downloads import DOWNLOADS


@pytest.fixture(scope="module")
def scene():
    return random_scene(2, n_sources=2, seconds=2)


def test_sweep_is_plotted_played_persisted_and_marked_stale(scene):
    app = open_app("sweep", before=preload_state(scene))
    app.number_input(key="sweep-seeds").set_value(2)
    app.number_input(key="sweep-sr-swiva-spatial_weight-count").set_value(3)
    next(field for field in app.number_input if field.label == "Iterations").set_value(4).run()
    assert app.button(key="sweep-run").label == "Run 6 separations"
    app.button(key="sweep-run").click()
    scores, order = get_figures(run_until(app, get_figures))
    points = scores["data"][-1]
    assert len(points["y"]) == 6
    assert len(set(points["x"])) == 3
    assert scores["layout"]["xaxis"]["type"] == "log"
    assert set(order["data"][-1]["y"]) <= {0, 50, 100}

    next(box for box in app.selectbox if box.label == "Play").select_index(4)
    run_until(app, lambda app: get_components(app, "viewer"))
    (run,) = app.session_state["sweep"].playback.job.result.runs
    assert run.separation.settings["iterations"] == 4
    assert (run.separation.settings["spatial_weight"], run.separation.seed) == (points["x"][4], 1)
    assert run.scores.sdr_improvement_db.mean() == pytest.approx(points["y"][4])

    switch_page(switch_page(app, "methods"), "sweep")
    assert get_figures(app)[0]["data"][3]["y"] == points["y"]
    assert get_components(app, "viewer")
    assert not app.warning
    assert "earlier form" in app.number_input(key="sweep-seeds").set_value(3).run().warning[0].value


def test_player_and_csv_name_the_recording_sources_and_settings():
    app = open_app("sweep")
    app.selectbox(key="sweep-method").set_value("iva").run()
    app.number_input(key="sweep-seeds").set_value(1)
    app.number_input(key="sweep-iva-iterations-low").set_value(1)
    app.number_input(key="sweep-iva-iterations-high").set_value(2)
    next(field for field in app.number_input if field.label.startswith("Window")).set_value(96).run()
    app.button(key="sweep-run").click()
    next(box for box in run_until(app, get_figures).selectbox if box.label == "Play").select_index(1)
    run_until(app, lambda app: get_components(app, "viewer"))
    app.number_input(key="sweep-seeds").set_value(2).run()

    model, names = get_components(app, "viewer")[0]["model"], SAMPLES["talkers"].source_names
    assert tuple(row["name"] for row in model["rows"]) == names
    assert model["columns"][-1]["stale"]
    download = DOWNLOADS[get_components(app, "download")[0]["token"]]
    assert download.file_name == "sweep-iva-iterations - Three talkers (out of date).csv"
    row = list(csv.DictReader(download.generate().splitlines()))[1]
    assert (row["recording"], row["sources"]) == ("Three talkers", "; ".join(names))
    assert {"iterations": 2, "window_ms": 96}.items() <= parse_method(row["method"])[1].items()


def test_a_choice_can_be_swept(scene):
    app = open_app("sweep", before=preload_state(scene))
    app.selectbox(key="sweep-method").set_value("mpdr").run()
    app.selectbox(key="sweep-mpdr-swept").set_value("steering").run().button(key="sweep-run").click()
    mean = get_figures(run_until(app, get_figures))[0]["data"][2]
    assert mean["x"] == ["directions", "oracle"]
    assert mean["y"][1] > mean["y"][0]
    assert any("nothing here is random" in caption.value for caption in app.caption)


def test_cancelled_sweep_keeps_finished_points(scene):
    app = open_app("sweep", before=preload_state(scene))
    app.selectbox(key="sweep-method").set_value("iva").run()
    app.number_input(key="sweep-seeds").set_value(20)
    app.number_input(key="sweep-iva-iterations-low").set_value(1)
    app.number_input(key="sweep-iva-iterations-high").set_value(10_000).run()
    app.button(key="sweep-run").click()
    run_until(app, lambda app: app.session_state["sweep"].rows).button(key="sweep-cancel").click()
    assert get_figures(run_until(app, get_figures))[0]["data"][-1]["x"][0] == 1
    assert "of 100 separations" in app.info[0].value


def test_without_references_it_offers_simulated_rooms(scene):
    app = open_app("sweep", before=preload_state(replace(scene, references=None)))
    assert "use simulated rooms" in app.error[0].value
    rooms = app.radio(key="sweep-scene")
    rooms.set_value(rooms.options[1]).run()
    assert not app.error
    assert app.button(key="sweep-run")
