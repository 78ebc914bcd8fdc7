"""The web app: `bsscore app`, or `streamlit run app.py`."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path

import streamlit as st
from starlette.middleware import Middleware

from bsscore.report.templates import read_text_files
from ui.components import download, notices, player, widgets
from ui.jobs import QUEUE, warmup
from ui.server import auth, cookies, resume, routes, sessions, transfer

ROOT = Path(__file__).resolve().parent
PAGES = {  # script name: (title, Material icon). The URL path is the title in lower case.
    "compare": ("Compare", "compare_arrows"),
    "inspect_run": ("Inspect", "troubleshoot"),
    "sweep": ("Sweep", "tune"),
    "simulate": ("Simulate", "meeting_room"),
    "experiments": ("Experiments", "science"),
    "demos": ("Demos", "bookmarks"),
    "methods": ("Methods", "menu_book"),
}


def main() -> None:
    """Run the selected page. Streamlit calls this on every full rerun."""
    has_expired = sessions.register_session()
    # A local file, because the browser would fetch a Material page icon from Google.
    icon = str(player.WEB_DIRECTORY / "icon.svg")
    st.set_page_config(page_title="bsscore", page_icon=icon, layout="wide")
    st.logo(icon)
    st.html(player.WEB_DIRECTORY / "app.css")
    player.preload_plotly()
    widgets.run_script(read_text_files(player.WEB_DIRECTORY / "app.js"), key="app")
    notices.show_expiry_notice(has_expired=has_expired)
    pages = [
        st.Page(
            ROOT / "pages" / f"{script}.py",
            title=title,
            icon=f":material/{icon_name}:",
            url_path=title.lower(),
        )
        for script, (title, icon_name) in PAGES.items()
    ]
    st.navigation(pages, position="top").run()
    download.release_unused_downloads()


@asynccontextmanager
async def manage_lifespan(_server: st.App) -> AsyncIterator[None]:
    """Compile the kernels in the background, and monitor the sessions while the server runs."""
    warmup.start_compilation()
    async with sessions.manage_lifespan(QUEUE):
        yield


MIDDLEWARE = [
    Middleware(auth.AuthMiddleware),
    Middleware(cookies.OwnerCookieMiddleware),
    Middleware(transfer.create_chunking_middleware),
    Middleware(resume.create_resume_middleware),
]
app = st.App(main, routes=routes.ROUTES + resume.ROUTES, middleware=MIDDLEWARE, lifespan=manage_lifespan)
