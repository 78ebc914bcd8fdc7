"""The viewer's HTML, CSS and JavaScript, from the directory `web`."""

import io
from functools import cache
from pathlib import Path

from jinja2 import Environment, FileSystemLoader

WEB_DIRECTORY = Path(__file__).with_name("web")
_VIEWER_SCRIPTS = (
    "dom",
    "engine",
    "timeline",
    "blind",
    "mix",
    "lanes",
    "player",
    "tiles",
    "spectrograms",
    "viewer",
)
_TEMPLATES = Environment(
    loader=FileSystemLoader(WEB_DIRECTORY), autoescape=True, trim_blocks=True, lstrip_blocks=True
)


def render_template(template: str, **values: object) -> str:
    """Render the file `template` of `WEB_DIRECTORY`. `values` are escaped unless it marks them as safe."""
    return _TEMPLATES.get_template(template).render(values)


def render_template_bytes(template: str, **values: object) -> bytes:
    """`render_template` as UTF-8, streamed: joining and encoding a large page would hold the GIL for long."""
    buffer = io.BytesIO()
    _TEMPLATES.get_template(template).stream(values).dump(buffer, encoding="utf-8")
    return buffer.getvalue()


@cache
def read_text_files(*paths: Path) -> str:
    """Return the concatenated text of `paths`. The scripts share one scope, so they need no build step."""
    return "\n".join(path.read_text(encoding="utf-8") for path in paths)


def read_viewer_script(*host_scripts: Path) -> str:
    """Return the viewer's JavaScript, followed by `host_scripts`, which load its data and start it."""
    return read_text_files(*(WEB_DIRECTORY / f"{name}.js" for name in _VIEWER_SCRIPTS), *host_scripts)


def read_viewer_style() -> str:
    """Return the viewer's CSS."""
    return read_text_files(WEB_DIRECTORY / "viewer.css")
