from dataclasses import replace

from bsscore import METHODS
from bsscore.methods import Setting
from bsscore.util.text import escape_markdown
from tests.support.app_driver import open_app


def test_every_method_shows_its_description_cost_paper_and_settings():
    app = open_app("methods")
    text = "\n".join(element.value for element in (*app.markdown, *app.caption))
    assert len(app.subheader) == len(METHODS)
    for method in METHODS.values():
        assert all(escape_markdown(value) in text for value in (method.summary, method.advice, method.paper))
        assert method.cost in text
        assert all(f"`{setting.name}`" in text for setting in method.settings)


def test_minimal_plugin_is_listed_with_its_markdown_escaped(monkeypatch):
    setting = Setting("weight", 0.5, "a | b")
    plugin = replace(
        METHODS["iva"], name="plugin", title="![x](y)", advice="", cost="", paper="", settings=(setting,)
    )
    monkeypatch.setitem(METHODS, "plugin", plugin)
    app = open_app("methods")
    assert app.subheader[-1].value.startswith(r"\!\[x\]\(y\)")
    assert r"a \| b" in app.markdown[-1].value
