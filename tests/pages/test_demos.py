from dataclasses import replace

import pytest
from streamlit.testing.v1 import AppTest

from bsscore.demos import Demo
from bsscore.util.text import escape_markdown
from tests.support.app_driver import get_components, open_app, switch_page
from tests.support.demos import SPECIAL_CHARACTER_TEXT, assert_fields_equal, encode_demo, make_example_demo
from ui.components.demo_save import get_demo_store


@pytest.fixture(autouse=True)
def demos_directory(monkeypatch, tmp_path):
    monkeypatch.setenv("BSSCORE_DEMOS", str(tmp_path))


def save_demo(title, *, owner_secret="someone", listed=True):
    return get_demo_store().save(make_example_demo(title), owner_secret=owner_secret, listed=listed)


def click_button(app, label):
    [button] = [button for button in app.button if button.label == label]
    assert not button.click().run().exception


def open_demo(demo_id):
    app = open_app("demos")
    app.query_params["demo"] = demo_id
    assert not app.run().exception
    return app


def test_page_lists_own_demos_and_listed_demos():
    (
        save_demo("Private", listed=False),
        save_demo(SPECIAL_CHARACTER_TEXT),
        save_demo("Mine", owner_secret="me", listed=False),
    )
    app = open_app("demos", before=lambda app: app.session_state.__setitem__("bsscore_owner", "me"))
    assert [line.value for line in app.markdown] == [
        "**Mine** :gray-badge[unlisted]",
        f"**{escape_markdown(SPECIAL_CHARACTER_TEXT)}**",
        "**Three talkers**",
    ]


def test_a_new_server_lists_the_sample_which_opens_with_results():
    app = open_app("demos")
    click_button(app, "Open")
    columns = get_components(app, "viewer")[0]["model"]["columns"]
    assert sum(bool(column.get("isOutput")) for column in columns) == 3
    assert "Delete permanently" not in [button.label for button in app.button]


def test_copy_opens_on_compare_with_its_results():
    metadata = save_demo("Tones")
    app = open_demo(metadata.id)
    original = get_components(app, "viewer")[0]["model"]
    click_button(app, "Continue from a copy")
    copied = get_components(app, "viewer")[0]["model"]
    assert (
        [row["name"] for row in copied["rows"]]
        == [row["name"] for row in original["rows"]]
        == ["High", SPECIAL_CHARACTER_TEXT]
    )
    assert not any(column.get("stale") for column in copied["columns"])
    assert_fields_equal(app.session_state["recording"].full_scene, make_example_demo().comparison.scene)
    assert app.session_state["recording"].all_mics  # restored from the first run


def test_copying_a_demo_with_duplicate_doas_shows_an_error():
    comparison = make_example_demo().comparison
    duplicate_doas = replace(comparison, scene=replace(comparison.scene, azimuths_deg=(30.0, 30.0)))
    app = open_demo(get_demo_store().save(Demo(duplicate_doas), owner_secret="someone", listed=False).id)
    click_button(app, "Continue from a copy")
    assert "30" in app.error[0].value and get_components(app, "viewer")


def open_save_dialog():
    app = open_demo(save_demo("Tones").id)
    click_button(app, "Continue from a copy")
    switch_page(app, "compare")
    click_button(app, "Save as demo")
    app.run()  # the rerun that a finished job triggers
    app.text_input("demo_title").set_value("Mine")
    return app


def test_saved_demo_has_a_url_and_is_unlisted():
    app = open_save_dialog()
    click_button(app, "Save")
    metadata, _ = get_demo_store().list_metadata()
    assert (metadata.title, metadata.listed) == ("Mine", False)
    assert f"/demos?demo={metadata.id}" in [code.value for code in app.run().code]
    assert len(get_demo_store().list_metadata()) == 2


def test_a_saved_link_does_not_return_after_leaving_the_page():
    app = open_save_dialog()
    click_button(app, "Save")
    assert app.success
    switch_page(switch_page(app, "methods"), "compare")
    assert not app.success and not [field for field in app.text_input if field.label == "Title"]


def show_save_page():
    import streamlit as st

    from tests.support.comparisons import make_scored_comparison
    from ui.components.demo_save import show_save_demo_button

    comparison = st.session_state.setdefault("comparison", make_scored_comparison("Poor"))
    show_save_demo_button(comparison, stale=comparison.runs[1:], unfinished=["ILRMA"])


def test_the_dialog_says_what_it_saves_and_marks_stale_results():
    app = AppTest.from_function(show_save_page, default_timeout=60).run()
    click_button(app, "Save as demo")
    assert escape_markdown("Good, Poor (out of date).") in app.caption[0].value
    assert "ILRMA" in app.warning[0].value
    click_button(app, "Save")
    [metadata] = get_demo_store().list_metadata()
    assert metadata.summary.endswith("Good, Poor (out of date)")


def test_demo_that_exceeds_the_quota_is_offered_as_a_download(monkeypatch):
    app = open_save_dialog()
    monkeypatch.setenv("BSSCORE_DEMOS_MB", "0.2")
    click_button(app, "Save")
    assert "left for demos" in app.error[-1].value and len(get_demo_store().list_metadata()) == 1
    assert "Demo file" in [button["label"] for button in get_components(app, "download")]


def test_delete_key_works_from_another_browser():
    metadata = save_demo("Tones")
    app = open_demo(metadata.id)
    click_button(app, "Delete permanently")
    assert "key" in app.error[0].value and get_demo_store().list_metadata() == [metadata]
    app.text_input[0].set_value(metadata.derive_key("someone"))
    click_button(app, "Delete permanently")
    assert get_demo_store().list_metadata() == [] and "saved no demos" in app.info[0].value


def test_corrupt_stored_demo_shows_an_error_and_can_be_deleted():
    metadata = save_demo("Tones")
    get_demo_store().get_path(metadata.id).write_bytes(b"")
    app = open_demo(metadata.id)
    assert "damaged" in app.error[0].value
    app.text_input[0].set_value(metadata.derive_key("someone"))
    click_button(app, "Delete permanently")
    assert get_demo_store().list_metadata() == []


def test_uploaded_demo_opens_only_in_its_session_and_is_not_stored(tmp_path):
    app, data = open_app("demos"), encode_demo(make_example_demo(SPECIAL_CHARACTER_TEXT))
    app.file_uploader[0].set_value(("truncated.bssdemo", data[:-30], "application/zip")).run()
    assert "damaged" in app.error[0].value
    app.file_uploader[0].set_value(("complete.bssdemo", data, "application/zip")).run()
    assert app.title[0].value == escape_markdown(SPECIAL_CHARACTER_TEXT) and get_components(app, "viewer")
    assert list(tmp_path.iterdir()) == []
    assert not get_components(open_demo("uploaded"), "viewer")
