from dataclasses import replace

import numpy as np
import pytest

from bsscore.methods import DEFAULT_METHOD, METHODS
from bsscore.methods.declaration import Method
from bsscore.simulate import random_scene
from tests.support.app_driver import (
    get_components,
    get_figures,
    get_workspace,
    open_app,
    preload_state,
    run_methods,
    run_until,
    switch_page,
)


@pytest.fixture(scope="module")
def scene():
    return random_scene(2, n_sources=2, seconds=3)


def run_and_inspect(scene, *entries):
    app = open_app(before=preload_state(scene, *entries))
    return switch_page(run_methods(app), "inspect_run")


def open_tab(app, label):
    app.session_state["inspect-tab"] = label
    assert not app.run().exception
    return app


def test_page_without_a_run_refers_to_compare(scene):
    app = switch_page(open_app(before=preload_state(scene)), "inspect_run")
    assert "No run has finished" in app.info[0].value


def test_tabs_plot_the_cost_scores_states_and_doas_of_the_run(scene):
    app = run_and_inspect(scene, ("sr-swiva", {"iterations": 8}))
    cost, sdr = get_figures(run_until(app, lambda app: len(get_figures(app)) == 2))
    (run,) = get_workspace(app).build_comparison().runs
    np.testing.assert_array_equal(cost["data"][0]["y"], run.separation.costs)
    np.testing.assert_allclose(
        [curve["y"][-1] for curve in sdr["data"]], run.scores.sdr_improvement_db, atol=0.01
    )

    (switch,) = get_figures(open_tab(app, "Switch"))
    np.testing.assert_array_equal(switch["data"][0]["z"][:, :50], run.separation.states[:129, :50] + 1)

    for row, beam in enumerate(get_figures(open_tab(app, "Beam patterns"))):
        lines = beam["layout"]["shapes"]
        assert [line["x0"] for line in lines] == pytest.approx(scene.azimuths_deg)
        assert [line["line"]["dash"] == "solid" for line in lines] == [row == 0, row == 1]
    before = get_figures(app)[0]["data"][0]["z"]
    assert (get_figures(app.radio[0].set_value(2).run())[0]["data"][0]["z"] != before).any()

    assert "no NMF" in open_tab(app, "NMF").info[0].value
    inconsistency, *stages = get_figures(open_tab(app, "Consistency"))
    assert inconsistency["data"][0]["x"][-1] == 8
    assert len({stage["data"][0]["z"].tobytes() for stage in stages}) == 3
    app.slider(key="permutation-percent").set_value(0).run()
    assert np.array_equal(*(get_figures(app)[stage]["data"][0]["z"] for stage in (1, 2)))


def test_tabs_handle_a_run_without_references_or_geometry(scene):
    blind_scene = replace(scene, references=None, mic_positions_m=None, azimuths_deg=None)
    app = run_and_inspect(blind_scene, ("ilrma", {"iterations": 3, "n_bases": 4}))
    assert "needs references" in app.info[0].value
    assert "no switch" in open_tab(app, "Switch").info[0].value
    assert "need the array" in open_tab(app, "Beam patterns").info[0].value
    images = [figure["data"][0]["z"] for figure in get_figures(open_tab(app, "NMF"))]
    assert [bases.shape[1] for bases in images[::2]] == [len(levels) for levels in images[1::2]] == [4, 4, 4]
    run_until(open_tab(app, "Consistency"), lambda app: len(get_figures(app)) == 4)
    assert any("separated sources are permuted" in caption.value for caption in app.caption)
    assert get_components(app, "viewer")


def test_empty_tabs_list_the_methods_that_declare_their_setting(scene, monkeypatch):
    monkeypatch.setitem(METHODS, "plugin", replace(METHODS["ilrma"], name="plugin", title="Plugin"))
    app = run_and_inspect(scene, ("mpdr", {}))
    assert open_tab(app, "Switch").info[0].value.replace("\\", "").endswith(": SwIVA, SR-SwIVA.")
    assert open_tab(app, "NMF").info[0].value.endswith("FastMNMF, Plugin.")


def test_selected_run_and_tab_persist_across_a_page_switch(scene):
    app = run_and_inspect(scene, ("mpdr", {}), ("iva", {"iterations": 2}))
    assert "IVA" in app.selectbox(key="inspect-run").value
    app.selectbox(key="inspect-run").select_index(0).run()
    assert "no iterations" in app.info[0].value
    switch_page(switch_page(open_tab(app, "Beam patterns"), "methods"), "inspect_run")
    assert "MPDR" in app.selectbox(key="inspect-run").value
    assert [figure["data"][0]["type"] for figure in get_figures(app)] == ["heatmap"] * 2


def test_every_tab_opens_on_the_default_method_and_its_curve_ends_at_the_result(scene):
    app = run_and_inspect(scene, (DEFAULT_METHOD, {}))
    _, sdr = get_figures(run_until(app, lambda app: len(get_figures(app)) == 2 or app.error))
    (run,) = get_workspace(app).build_comparison().runs
    final_values = [curve["y"][-1] for curve in sdr["data"]]
    np.testing.assert_allclose(final_values, run.scores.sdr_improvement_db, atol=0.01)
    for label in [tab.label for tab in app.tabs]:
        assert not open_tab(app, label).error
        assert get_figures(app) or app.info


def test_stages_are_labelled_and_their_costs_scaled(scene, monkeypatch):
    def run_two_stages(task):
        for start, name, costs in (0, "Clustering", [900, 700, 500]), (0.5, "Refinement", [3, 2]):
            for cost in costs:
                task.create_stage(start, start + 0.5, name).report(1, cost, lambda: task.samples[:, :2] / 2)
        return task.samples[:, :2] / 2

    monkeypatch.setitem(METHODS, "staged", Method("staged", "Staged", run_two_stages))
    app = run_and_inspect(scene, ("staged", {}))
    cost, sdr = get_figures(run_until(app, lambda app: len(get_figures(app)) == 2))
    assert [list(curve["y"]) for curve in cost["data"]] == [[1, 0.5, 0], [1, 0]]
    for figure in cost, sdr:
        labels = [(label["text"], label["x"]) for label in figure["layout"]["annotations"]]
        assert labels == [("Clustering", 0.5), ("Refinement", 3.5)]


def test_page_names_its_recording_and_marks_a_stale_run(scene):
    app = run_and_inspect(replace(scene, name="kitchen", azimuths_deg=None), ("iva", {"iterations": 2}))
    assert "Recording: **kitchen**" in app.caption[0].value and not app.warning
    assert "are the estimated DOAs" in open_tab(app, "Beam patterns").caption[-1].value
    app.session_state["recording"].seed += 1
    assert "Out of date" in app.run().warning[0].value
