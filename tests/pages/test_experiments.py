import json

import pytest

from bsscore.experiments import EXPERIMENTS, simulated
from tests.support.app_driver import open_app, run_until, switch_page

LINK = "<a href='x'>mine</a>"
CSV = f"""scene,method,seed,source,sdr_improvement_db,error
a,iva,0,1,2,
b,iva,0,1,4,
a,{LINK},0,1,5,
b,{LINK},0,1,7,
c,iva,0,,,It is mono.
"""


def open_view(name):
    app = open_app("experiments")
    return app.segmented_control(key="experiments-view").set_value(name).run()


def upload_csv(text):
    return open_view("Your batch").file_uploader[0].set_value(("mine.csv", text.encode(), "text/csv")).run()


def test_each_reproduction_table_includes_the_published_values():
    app = open_app("experiments")
    for experiment in EXPERIMENTS:
        app.radio(key="experiment").set_value(experiment.title).run()
        results, claims = (frame.value for frame in app.dataframe)
        published = experiment.get_published_values("sdr_improvement_db")
        assert dict(zip(results["Method"], results["Paper's SDRi"].astype(float), strict=True)) == published
        assert len(claims) == len(experiment.claims)
        assert len(app.get("plotly_chart")) == 4


def test_uploaded_csv_is_plotted_and_persists_across_a_page_switch():
    app = switch_page(switch_page(upload_csv(CSV), "methods"), "experiments")
    summary, failures, incomplete = (frame.value for frame in app.dataframe)
    assert [cell[:4] for cell in summary["SDRi, dB"]] == ["3.00", "6.00"]
    assert list(failures["error"]) == ["It is mono."]
    assert incomplete[["scene", "method"]].to_numpy().tolist() == [["c", LINK]]
    charts = [json.dumps(json.loads(chart.proto.spec)) for chart in app.get("plotly_chart")]
    assert len(charts) == 3
    assert all("mine" in chart and "<a " not in chart for chart in charts)


@pytest.mark.parametrize("experiment", EXPERIMENTS, ids=lambda experiment: experiment.name)
def test_uploaded_reproduction_csv_is_matched_to_its_experiment(experiment):
    results, claims = (frame.value for frame in upload_csv(experiment.results_path.read_text()).dataframe)
    assert results.to_dict("records") == experiment.build_results_table(experiment.committed_trials)
    assert len(claims) == len(experiment.claims)


def test_baseline_defaults_to_the_command_lines_and_is_selectable():
    rows = "a,late,0,1,5,2\nb,late,0,1,7,2\na,first,0,1,2,1\nb,first,0,1,4,1\n"
    app = upload_csv("scene,method,seed,source,sdr_improvement_db,method_number\n" + rows)
    assert app.selectbox[0].value == "first"
    assert app.dataframe[0].value["SDRi over the first"][1].startswith("+3.00")
    app = switch_page(switch_page(app.selectbox[0].set_value("late").run(), "methods"), "experiments")
    assert app.dataframe[0].value["SDRi over the first"][1].startswith("-3.00")


def test_csv_with_other_scenes_is_not_matched_to_an_experiment():
    (summary,) = upload_csv(EXPERIMENTS[0].results_path.read_text().replace("speech3-", "mine-")).dataframe
    assert "Paper's SDRi" not in summary.value


def test_csv_without_scores_or_header_shows_a_message():
    assert (
        "references" in upload_csv("scene,method,seed,source,sdr_improvement_db\na,iva,0,1,\n").info[0].value
    )
    assert "no header" in upload_csv("x,y\n1,2\n").error[0].value


@pytest.mark.parametrize("experiment", EXPERIMENTS, ids=lambda experiment: experiment.name)
def test_simulated_run_scores_its_methods_and_its_csv_round_trips(experiment, monkeypatch):
    monkeypatch.setattr(simulated, "DURATION_S", 4)
    monkeypatch.setattr(simulated, "MAX_ITERATIONS", 4)
    app = open_view("Simulated run").radio(key="experiment").set_value(experiment.title).run()
    app.slider(key="simulated-rooms").set_value(2).run()
    next(button for button in app.button if button.label == "Run").click()
    (results,) = (frame.value for frame in run_until(app, lambda app: app.dataframe or app.error).dataframe)
    assert list(results["Method"]) == [experiment.baseline, *experiment.highlighted_labels]
    assert all("[" in cell for cell in results["SDRi, dB"])
    assert not app.warning
    assert "earlier choices" in app.slider(key="simulated-rooms").set_value(3).run().warning[0].value
    csv, *_ = app.session_state["simulated_run"].job.result
    (reloaded,) = upload_csv(csv.decode()).dataframe
    assert reloaded.value.equals(results)
