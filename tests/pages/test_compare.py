import io
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import soundfile

import bsscore
from bsscore.audio import encode_wav
from bsscore.demos import Demo, write_demo
from bsscore.methods import DEFAULT_METHOD, METHODS, Method
from bsscore.samples import load_sample
from tests.support.app_driver import (
    get_components,
    get_workspace,
    open_app,
    preload_state,
    run_methods,
    run_until,
    switch_page,
    wait_for_jobs,
)
from tests.support.comparisons import SPECIAL_CHARACTER_TEXT
from ui.server.routes import SERVED_TRACKS
from ui.views.compare import array_form

FAST_SETTINGS = {"iterations": 6}


@pytest.fixture(scope="module")
def clip():
    scene = load_sample("talkers")
    return replace(scene, samples=scene.samples[16000:64000], references=scene.references[:, 16000:64000])


def open_compare(scene, *methods):
    return open_app(before=preload_state(scene, *((method, dict(FAST_SETTINGS)) for method in methods)))


def get_picker(app):
    app.session_state["array-form"] = True
    return get_components(app.run(), "picker")[0]


def get_recording(app):
    return app.session_state["recording"]


def click_button(app, label):
    assert not find_widget(app.button, label).click().run().exception
    return app


def list_file_buttons(app, key):
    return [button.label.replace("\\", "") for button in app.button if (button.key or "").startswith(key)]


def name_references(clip, indices):
    return [(f"ref{position}.wav", clip.references[n, :, 0]) for position, n in indices.items()]


def find_widget(widgets, label):
    return next(widget for widget in widgets if widget.label.startswith(label))


def get_entries(app):
    return get_workspace(app).entries


def get_viewer_model(app):
    return get_components(app, "viewer")[0]["model"]


def get_output_columns(app):
    return [column for column in get_viewer_model(app)["columns"] if column.get("isOutput")]


def get_python_code(app):
    app.session_state["results-details"] = True
    return app.run().code[0].value


def upload_files(app, label, files, rate=16000):
    content = [(name, x if isinstance(x, bytes) else encode_wav(x, rate), "audio/wav") for name, x in files]
    find_widget(app.file_uploader, label).set_value(content).run()
    assert not app.exception


def test_initial_page_has_a_finished_comparison_and_no_jobs():
    app = open_app()
    assert [(all(column["captions"]), column["stale"]) for column in get_output_columns(app)] == [
        (True, False)
    ] * 3
    assert not get_workspace(app).get_active_jobs() and not app.warning
    assert get_entries(app)[0].method == DEFAULT_METHOD
    assert get_picker(app)["azimuthsDeg"] == [30, 90, 150]
    assert not app.button("run").disabled
    assert not app.error


@pytest.mark.parametrize(("preset", "n_methods"), [("Ueda's", 5), ("Kojima's", 4)])
def test_preset_creates_five_distinct_entries(clip, preset, n_methods):
    app = find_widget(open_compare(clip, "iva").button, preset).click().run()
    assert len({entry.label for entry in get_entries(app)}) == 5
    assert len({entry.method for entry in get_entries(app)}) == n_methods


def test_settings_form_of_every_method_starts_at_the_defaults(clip):
    app = find_widget(open_compare(clip).button, "Add").click().run()
    for method in METHODS.values():
        find_widget(app.selectbox, "Method 1").set_value(method.name).run()
        fields = [field for field in [*app.selectbox, *app.number_input] if f"-{method.name}-" in field.key]
        assert {field.help for field in fields} == {setting.help for setting in method.settings}
        assert get_entries(app)[0].settings == {}


def test_player_tracks_equal_the_library_output(clip):
    app = run_methods(open_compare(clip, "sr-iva"))
    geometry = {"mic_positions_m": clip.mic_positions_m, "azimuths_deg": clip.azimuths_deg}
    expected = bsscore.separate(clip.samples, clip.rate, "sr-iva", **geometry, **FAST_SETTINGS).sources
    scores = bsscore.evaluate(clip.references, expected, clip.samples)
    (column,) = get_output_columns(app)
    for track, output in zip(column["tracks"], scores.order, strict=True):
        assert np.array_equal(SERVED_TRACKS[track].signal, expected[:, output])
    assert column["captions"] == [f"{value:+.1f} dB" for value in scores.sdr_improvement_db]


def test_changed_setting_invalidates_and_reruns_only_its_method(clip):
    app = run_methods(open_compare(clip, "iva", "sr-iva"))
    before = get_output_columns(app)
    weight = find_widget(app.number_input, "Spatial weight")
    weight.set_value(3.0).run()
    assert [column["stale"] for column in get_output_columns(app)] == [False, True]
    [button for button in app.button if button.label == "Reset to defaults"][1].click().run()
    [field for field in app.number_input if field.label == "Iterations"][1].set_value(6).run()
    assert get_output_columns(app) == before
    after = get_output_columns(
        run_methods(find_widget(app.number_input, "Spatial weight").set_value(3.0).run())
    )
    assert after[0] == before[0]
    assert not set(after[1]["tracks"]) & set(before[1]["tracks"])
    assert "spatial weight 3" in after[1]["label"]
    assert not app.warning


def test_selecting_a_sample_replaces_the_recording_and_the_geometry(clip):
    app = open_compare(clip, "iva").pills[0].set_value("meeting").run()
    assert len(get_picker(app)["micPositions"]) == 6
    assert find_widget(app.selectbox, "Array").value == "Circle"


def test_changed_doas_mark_every_result_as_stale(clip):
    app = run_methods(open_compare(clip, "iva", "sr-iva"))
    find_widget(app.text_input, "Directions").set_value("35°; 90°; 150°").run()
    assert [column["stale"] for column in get_output_columns(app)] == [True, True]
    assert get_entries(run_methods(app))[0].run.separation.azimuths_deg == [35, 90, 150]


def test_failing_method_does_not_affect_other_runs(clip, monkeypatch):
    broken = Method("broken", "Broken", lambda task, **_: 1 / 0, METHODS["iva"].settings)
    monkeypatch.setitem(METHODS, "broken", broken)
    app = run_methods(open_compare(clip, "broken", "iva"))
    assert "Broken" in app.error[0].value
    assert len(get_output_columns(app)) == 1


def test_cancel_stops_the_run_and_keeps_the_last_result(clip):
    app = run_methods(open_compare(clip, "iva"))
    tracks = get_output_columns(app)[0]["tracks"]
    find_widget(app.number_input, "Iterations").set_value(10_000).run()
    job = get_entries(app.button("run").click().run())[0].job
    wait_for_jobs(app.button("runs-cancel").click().run())
    assert job.state == "cancelled"
    assert (get_output_columns(app)[0]["tracks"], get_output_columns(app)[0]["stale"]) == (tracks, True)


def test_mono_uploads_are_sorted_naturally_and_only_blind_methods_run(clip):
    app = open_compare(clip, "iva", "sr-iva")
    upload_files(
        app, "Or upload one", [(f"mic{n}.wav", clip.samples[:, c]) for n, c in [(10, 2), (1, 0), (2, 1)]]
    )
    assert np.array_equal(get_recording(app).full_scene.samples, clip.samples)
    assert list_file_buttons(app, "files-") == ["1: mic1.wav", "2: mic2.wav", "3: mic10.wav"]
    assert any("Needs an array and directions" in text.value for text in app.markdown)
    assert len(get_output_columns(run_methods(app))) == 1
    assert not get_entries(app)[0].run.scores.has_references
    assert "['mic1.wav', 'mic2.wav', 'mic10.wav']" in get_python_code(app)


def test_references_added_later_are_scored_without_separating_again(clip):
    app = open_compare(clip, "iva")
    upload_files(app, "Or upload one", [("mix.wav", clip.samples)])
    separation = get_entries(run_methods(app))[0].run.separation
    upload_files(app, "One file per source", [(f"{n}.wav", x[:, 0]) for n, x in enumerate(clip.references)])
    assert get_output_columns(app)[0]["stale"]
    assert get_entries(run_methods(app))[0].run.separation is separation
    assert all(get_output_columns(app)[0]["captions"])


def test_misaligned_references_are_reported_and_the_outputs_are_kept(clip):
    app = open_compare(replace(clip, references=None), "iva")
    upload_files(
        app,
        "One file per source",
        [(f"late{n}.wav", np.roll(x, 4000, 0)) for n, x in enumerate(clip.references)],
    )
    assert "late0" in run_methods(app).warning[0].value
    assert all(get_output_columns(app)[0]["tracks"])
    assert not any(get_output_columns(app)[0]["captions"])


@pytest.mark.parametrize("content", [b"not audio", np.ones(8000)], ids=["text", "mono"])
def test_invalid_upload_shows_an_error_and_disables_run(clip, content):
    app = open_compare(clip, "iva")
    upload_files(app, "Or upload one", [("![x](y).wav", content)])
    assert r"\!\[x\]\(y\)" in app.error[0].value
    assert app.button("run").disabled
    assert get_recording(app).full_scene is clip
    click_button(app, "1: ")
    assert not app.error and not app.button("run").disabled


@pytest.mark.parametrize("directions_text", ["30, 30", "30, 330", "left"])
def test_invalid_doas_disable_run(clip, directions_text):
    app = find_widget(open_compare(clip, "iva").text_input, "Directions").set_value(directions_text).run()
    assert len(app.error) == 1
    assert app.button("run").disabled


def test_entered_and_uploaded_coordinates_update_the_picker(clip):
    app = find_widget(open_compare(clip, "iva").selectbox, "Array").set_value("Coordinates").run()
    find_widget(app.text_area, "x, y, z").set_value("0 0\n0.3 0\n0 0.3").run()
    assert np.allclose(get_picker(app)["micPositions"], [[-0.1, -0.1], [0.2, -0.1], [-0.1, 0.2]])
    csv_bytes = "x;y\r\n0;0,1\r\n0;0\r\n0;-0,1\r\n".encode("utf-8-sig")
    upload_files(app, "Or upload a coordinates", [("array.csv", csv_bytes)])
    assert get_picker(app)["axisDeg"] == 90


@pytest.mark.parametrize(("order", "typed"), [([2, 0, 1], ""), (None, "140, 40, 80")])
def test_found_directions_keep_the_order_of_the_references_or_of_the_typed_ones(order, typed):
    scene = load_sample("talkers")
    scene = replace(scene, references=order and scene.references[order])
    app = find_widget(open_compare(scene, "iva").text_input, "Directions").set_value(typed).run()
    click_button(app, "Find directions")
    run_until(app, lambda app: find_widget(app.text_input, "Directions").value != typed)
    assert get_picker(app)["azimuthsDeg"] == pytest.approx([150, 30, 90], abs=8)
    assert find_widget(click_button(app, "Undo").text_input, "Directions").value == typed


def test_exported_code_reproduces_a_trimmed_and_reordered_upload(clip, tmp_path, monkeypatch):
    app = open_compare(clip, "sr-iva")
    name = "it's $(mine).wav"
    upload_files(app, "Or upload one", [(name, clip.samples)])
    find_widget(app.selectbox, "Array").set_value("Line").run()
    find_widget(app.text_input, "Directions").set_value("30 150")
    find_widget(app.slider, "Time range").set_range(0.5, 2.5)
    find_widget(app.multiselect, "Channels").set_value([2, 0]).run()
    assert get_picker(app)["micPositions"] == [[-0.05, 0], [0.05, 0]]
    monkeypatch.chdir(tmp_path)
    Path(name).write_bytes(encode_wav(clip.samples, clip.rate))
    exec(get_python_code(run_methods(app)), names := {})
    assert names["result"].sources.shape == (32000, 2)
    assert np.array_equal(names["result"].sources, get_entries(app)[0].run.separation.sources)


def test_page_switch_preserves_the_form_and_the_results(clip):
    app = open_compare(replace(clip, name=SPECIAL_CHARACTER_TEXT), "sr-iva")
    find_widget(app.number_input, "Spatial weight").set_value(2.0)
    find_widget(app.number_input, "Spacing").set_value(4.0)
    find_widget(app.number_input, "Seed").set_value(7)
    find_widget(app.slider, "Time range").set_range(0.25, 2.5).run()
    before = get_viewer_model(run_methods(app))
    switch_page(switch_page(app, "methods"), "compare")
    assert get_viewer_model(app) == before
    assert find_widget(app.number_input, "Spatial weight").value == 2


def test_sessions_with_identical_audio_get_distinct_track_urls(clip):
    first, second = (get_viewer_model(run_methods(open_compare(clip, "iva")))["peaks"] for _ in range(2))
    assert list(first.values()) == list(second.values())
    assert not set(first) & set(second)


def test_spatial_spectrum_within_the_timeout_is_drawn_without_a_rerun(clip, monkeypatch):
    monkeypatch.setattr(array_form, "SPECTRUM_TIMEOUT_S", 100)
    picker = get_picker(open_compare(clip))
    assert picker["curve"]


def test_upload_plays_at_once_and_runs_with_one_click_and_no_warning(clip):
    app = open_app()
    upload_files(app, "Or upload one", [("mine.wav", clip.samples)])
    (track,) = get_viewer_model(app)["peaks"]
    assert np.array_equal(SERVED_TRACKS[track].signal, clip.samples[:, 0])
    assert not app.warning and not any("Needs" in text.value for text in app.markdown)
    assert [column["stale"] for column in get_output_columns(run_methods(app))] == [False, False]
    assert not app.warning and not app.error


@pytest.mark.parametrize("extra_name", ["notes.txt", "a forgotten microphone.wav"])
def test_adding_and_removing_a_file_keeps_references_geometry_and_results(clip, extra_name):
    app = open_compare(clip, "sr-iva")
    upload_files(app, "Or upload one", [(f"mic{n}.wav", x) for n, x in enumerate(clip.samples.T)])
    upload_files(app, "One file per source", [(f"{n}.wav", x) for n, x in enumerate(clip.references)])
    find_widget(app.selectbox, "Array").set_value("Line").run()
    find_widget(app.text_input, "Directions").set_value("30, 90, 150").run()
    before = get_output_columns(run_methods(app))
    is_text = extra_name.endswith("txt")
    upload_files(app, "Or upload one", [(extra_name, b"text" if is_text else np.roll(clip.samples[:, 0], 1))])
    inputs = get_recording(app).build_inputs()
    assert (len(app.error), inputs.scene.samples.shape[1]) == ((1, 3) if is_text else (0, 4))
    assert inputs.scene.azimuths_deg == (30, 90, 150)
    assert np.array_equal(inputs.scene.references[..., 0], clip.references[..., 0])
    assert np.array_equal(inputs.scene.samples[:, inputs.recipe.reference_mic], clip.samples[:, 0])
    click_button(app, "4: notes" if is_text else "1: a forgotten")
    assert np.array_equal(get_recording(app).full_scene.references, clip.references)
    assert get_output_columns(app) == before and not app.error


def test_microphones_can_be_uploaded_one_by_one_or_as_a_second_recorder(clip):
    app = open_compare(clip, "iva")
    upload_files(app, "Or upload one", [("a.wav", clip.samples[:, 0])])
    upload_files(app, "Or upload one", [("b.wav", clip.samples[:, 1]), ("c.wav", clip.samples[:, 2])])
    assert np.array_equal(get_recording(app).full_scene.samples, clip.samples) and not app.error
    upload_files(app, "Or upload one", [("d.wav", np.roll(clip.samples[:, :2], 1, axis=0))])
    assert get_recording(app).files == ("d.wav",)
    assert get_recording(click_button(app, "Add to a")).files == ("a.wav", "b.wav", "c.wav", "d.wav")


def test_results_stay_after_a_trim_until_each_is_replaced(clip, monkeypatch):
    app = run_methods(open_compare(clip, "iva", "sr-iva"))
    before = [column["tracks"] for column in get_output_columns(app)]
    signal = SERVED_TRACKS[before[1][0]].signal
    find_widget(app.slider, "Time range").set_range(0.5, 2.5)
    for field in app.number_input:
        if field.label == "Iterations":
            field.set_value(10_000)
    wait_for_jobs(app.run().button("run").click().run().button("runs-cancel").click().run())
    assert [(column["tracks"], column["stale"]) for column in get_output_columns(app)] == [
        (tracks, True) for tracks in before
    ]
    find_widget(app.number_input, "Iterations").set_value(6).run()
    monkeypatch.setitem(METHODS, "sr-iva", replace(METHODS["sr-iva"], run=lambda task, **_: 1 / 0))
    latest, earlier = (
        viewer["model"]["columns"][-1] for viewer in get_components(run_methods(app), "viewer")
    )
    assert (latest["stale"], earlier["stale"]) == (False, True)
    assert np.array_equal(SERVED_TRACKS[earlier["tracks"][0]].signal, signal)
    assert [c.value.replace("\\", "") for c in app.caption if c.value.startswith("Recording")] == [
        "Recording: **talkers, 0.5 to 2.5 s**",
        "Recording: **talkers**",
    ]
    assert len(app.error) == 1
    assert not find_widget(app.slider, "Time range").set_range(0.5, 2.0).run().error


@pytest.mark.parametrize(
    ("kind", "label", "value", "message"),
    [
        ("multiselect", "Channels", [0, 1], "3 sources and 2 microphones"),
        ("slider", "Time range", (0.0, 0.1), "s of audio"),
        ("number_input", "Hop", 100.0, "must not exceed"),
        ("selectbox", "Number of sources", 2, "Directions has 3 values"),
    ],
)
def test_a_run_that_cannot_work_is_flagged_before_run(clip, kind, label, value, message):
    app = open_compare(clip, "iva")
    find_widget(getattr(app, kind), label).set_value(value).run()
    assert any(message in text.value for text in [*app.markdown, *app.error])
    assert app.button("run").disabled


def test_names_follow_their_sources_through_new_references_and_a_trim(clip):
    def get_names_by_talker():
        comparison = get_workspace(app).build_comparison()
        start = round(get_recording(app).span_s[0] * clip.rate)
        signals = np.array([comparison.runs[0].get_signal(row) for row in comparison.rows])
        rows = np.argmax(clip.references[:, start:, 0] @ signals.T, axis=1)
        return [comparison.row_names[row] for row in rows]

    app = open_app(before=preload_state(replace(clip, references=None), ("sr-iva", {"iterations": 30})))
    workspace = get_workspace(run_methods(app))
    for row, name in enumerate("ABC"):
        workspace.inputs.rename_source(workspace.build_comparison(), row, name)
    assert get_names_by_talker() == list("ABC")
    upload_files(app, "One file per source", name_references(clip, {1: 2, 2: 0, 3: 1}))
    assert get_workspace(run_methods(app)).build_comparison().row_names == list("CAB")
    click_button(app, "Remove the references")
    find_widget(app.text_input, "Directions").set_value("90, 150, 30")
    run_methods(find_widget(app.slider, "Time range").set_range(0.5, 3.0).run())
    assert get_names_by_talker() == list("ABC")


def test_reference_list_survives_a_page_switch_and_edits_what_is_in_use(clip):
    app = open_compare(replace(clip, references=None), "iva")
    upload_files(app, "One file per source", name_references(clip, {1: 0, 2: 1}))
    switch_page(switch_page(app, "methods"), "compare")
    upload_files(app, "One file per source", [("notes.txt", b"text")])
    assert len(app.error) == 1
    upload_files(app, "One file per source", name_references(clip, {3: 2}))
    assert list_file_buttons(app, "references-") == ["1: ref1.wav", "2: ref2.wav", "3: ref3.wav"]
    assert not app.error
    click_button(app, "2: ref2")
    assert np.array_equal(get_recording(app).full_scene.references[..., 0], clip.references[::2, :, 0])
    click_button(click_button(app, "1: ref1"), "1: ref3")
    assert get_recording(app).full_scene.references is None


@pytest.mark.parametrize(
    "action", ["sample", "Kojima's", "Remove", "Reset to defaults", "Remove the references"]
)
def test_a_click_that_replaces_work_can_be_undone_and_redone(clip, action):
    def get_state():
        return get_recording(app).build_inputs().scene_key, [entry.identity for entry in get_entries(app)]

    app = run_methods(open_compare(clip, "iva", "sr-iva"))
    before, columns = get_state(), get_output_columns(app)
    if action == "sample":
        run_methods(app.pills[0].set_value("duo").run())
    else:
        next(
            button
            for button in app.button
            if button.label == action or ("'" in action and action in button.label)
        ).click().run()
    after = get_state()
    assert after != before
    click_button(app, "Undo")
    assert get_state() == before
    assert [(c["captions"], c["stale"]) for c in get_output_columns(app)] == [
        (c["captions"], False) for c in columns
    ]
    click_button(app, "Redo")
    assert get_state() == after


def test_columns_of_equal_methods_have_distinct_labels(clip):
    app = run_methods(open_compare(clip, "auto", "auto"))
    click_button(click_button(app, "Add a method"), "Add a method")
    for entry in get_entries(app)[2:]:
        app.number_input(f"{entry.id}-auto-0-iterations").set_value(6)
    app.run().button(f"remove-{get_entries(app)[0].id}").click().run()
    labels = [column["label"] for column in get_output_columns(run_methods(app))]
    assert labels == ["Auto (iterations 6)", "Auto (iterations 6) #2", "Auto (iterations 6) #3"]


def test_common_stft_applies_to_every_method(clip):
    app = find_widget(open_compare(clip, "auto", "iva", "ilrma").selectbox, "STFT").set_value(128.0).run()
    separations = [entry.run.separation for entry in get_entries(run_methods(app))]
    assert {(each.settings["window_ms"], each.hop_s) for each in separations} == {(128, 0.032)}
    assert {each.settings.get("window", "hann") for each in separations} == {"hann"}


@pytest.mark.parametrize("from_file", [False, True])
def test_a_device_array_selects_its_microphone_channels(clip, from_file):
    app = open_compare(clip, "iva")
    upload_files(app, "Or upload one", [("usb.wav", np.hstack([clip.samples, np.roll(clip.samples, 1, 0)]))])
    if from_file:
        find_widget(app.selectbox, "Array").set_value("Coordinates").run()
        mics = ", ".join(
            f"{{ mu = ({x}, {y}, 0.0); }}"
            for x, y in [(-0.032, 0.0), (0.0, -0.032), (0.032, 0.0), (0.0, 0.032)]
        )
        config = "raw: { nChannels = 6; }; mapping: { map = (2, 3, 4, 5); };"
        config += f"general: {{ mics = ({mics}); }};"
        upload_files(app, "Or upload a coordinates", [("odas.cfg", config.encode())])
    else:
        find_widget(app.selectbox, "Array").set_value("ReSpeaker USB 4-microphone").run()
    assert find_widget(app.multiselect, "Channels").value == [1, 2, 3, 4]
    assert get_picker(app)["micNumbers"] == [2, 3, 4, 5] and get_picker(app)["micPositions"][0] == [-0.032, 0]
    assert (
        "4 channels" in find_widget(app.selectbox, "Array").set_value("PlayStation Eye").run().error[0].value
    )
    find_widget(app.selectbox, "Array").set_value("Unknown").run()
    assert get_recording(app).channels == tuple(range(6)) and not app.error


def test_uploaded_results_are_a_scored_column_that_other_runs_keep(clip):
    app = find_widget(open_compare(clip, "iva").slider, "Time range").set_range(0.5, 2.5).run()
    find_widget(app.text_input, "Name of the column").set_value("mynet").run()
    estimates = clip.references[::-1, :, 0].T + 0.01 * clip.samples[:, :1]
    upload_files(app, "Another tool", [("out.wav", estimates)])
    find_widget(wait_for_jobs(app).number_input, "Seed").set_value(3).run()
    _, column = get_output_columns(run_methods(app))
    assert (column["label"], column["stale"]) == ("mynet", False)
    assert np.array_equal(SERVED_TRACKS[column["tracks"][0]].signal, estimates[8000:40000, 2])
    assert min(get_entries(app)[1].run.scores.sdr_db) > 25


def test_a_demo_keeps_the_result_of_a_method_that_is_not_installed(clip):
    comparison = get_workspace(run_methods(open_compare(clip, "iva"))).build_comparison()
    run = replace(comparison.runs[0], method="absent", label="Absent", settings={"depth": 3})
    demo = Demo(replace(comparison, runs=(*comparison.runs, run), source_names=("A", "B", "C")))
    app = open_app("demos")
    file = io.BytesIO()
    write_demo(demo, file)
    app.file_uploader[0].set_value(("a.bssdemo", file.getvalue(), "application/zip")).run()
    switch_page(click_button(app, "Continue from a copy"), "compare")
    assert [(c["label"], c["stale"]) for c in get_output_columns(run_methods(app))][1] == ("Absent", False)
    assert get_workspace(app).build_comparison().row_names == ["A", "B", "C"]
    assert get_recording(click_button(app, "Undo")).sample == "talkers"


def test_an_ambiguous_channel_order_must_be_chosen_before_an_array_is_used(clip):
    file = io.BytesIO()
    soundfile.write(file, clip.samples, clip.rate, format="OGG")  # libsndfile stores the channels as given
    app = open_compare(clip, "iva")
    upload_files(app, "Or upload one", [("take.ogg", file.getvalue())])
    assert not app.button("run").disabled
    assert "Channel order" in find_widget(app.selectbox, "Array").set_value("Line").run().error[0].value
    find_widget(app.radio, "Channel order").set_value("stored").run()
    inputs = get_recording(app).build_inputs()
    assert np.array_equal(np.argmax(inputs.scene.samples.T @ clip.samples, axis=1), [0, 1, 2])
    assert inputs.recipe.channel_order == "stored" and not app.error
