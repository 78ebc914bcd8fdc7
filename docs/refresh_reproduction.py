"""Store the results of `bsscore reproduce` in the package, and regenerate docs/reproduction.md from them.

    python -m docs.refresh_reproduction ueda-a.csv ueda-b.csv kojima.csv

Rendering the pair plots requires Chromium on the PATH.
"""

import re
import shutil
import sys
from pathlib import Path

import pandas as pd
from playwright.sync_api import sync_playwright

from bsscore.analysis.statistics import format_table
from bsscore.batch.table import TRIAL_KEY_COLUMNS, read_trials
from bsscore.experiments import EXPERIMENTS, KOJIMA, identify_experiment
from ui.views.experiments.figures import plot_pairs

PAGE_PATH = Path(__file__).with_name("reproduction.md")
PAIR_PLOT_PATH = PAGE_PATH.with_name("images") / "kojima-pairs.png"
STORED_COLUMNS = [
    *TRIAL_KEY_COLUMNS,
    "source",
    "sdr_improvement_db",
    "sir_improvement_db",
    "own_order_correct",
    "error",
]


def store_results(path: Path) -> None:
    """Store the CSV at `path` in the package: STORED_COLUMNS only, with the paper's labels and order."""
    trials, experiment = identify_experiment(read_trials(path))
    if experiment is None or experiment.is_simulated(trials):
        sys.exit(f"{path} was not written by `bsscore reproduce`.")
    rows = experiment.apply_labels(pd.read_csv(path, usecols=STORED_COLUMNS))
    rows["method"] = pd.Categorical(rows["method"], experiment.labels)
    rows.sort_values([*TRIAL_KEY_COLUMNS, "source"]).to_csv(
        experiment.results_path, index=False, lineterminator="\n"
    )


def regenerate_tables(page: str) -> str:
    """Return `page` with the table after each `<!-- NAME results -->` and `<!-- NAME claims -->` rebuilt."""
    for experiment in EXPERIMENTS:
        trials = experiment.committed_trials
        tables = {
            "results": experiment.build_results_table(trials),
            "claims": experiment.build_claims_table(trials),
        }
        for kind, table in tables.items():
            marker = f"<!-- {experiment.name} {kind} -->\n"
            before, after = page.split(marker)
            page = before + marker + format_table(table) + "\n" + re.sub(r"\A(\|.*\n)*", "", after)
    return page


def render_pair_plots() -> None:
    """Render the pair plots of Kojima's experiment to PAIR_PLOT_PATH."""
    trials = KOJIMA.committed_trials
    plots = [
        plot_pairs(trials, label, KOJIMA.baseline, "sdr_improvement_db")
        .update_layout(template="plotly_white", width=440, height=420, margin=dict.fromkeys("lrtb", 20))
        .to_html(full_html=False, include_plotlyjs=index == 0, config={"staticPlot": True})
        for index, label in enumerate(KOJIMA.highlighted_labels)
    ]
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page(device_scale_factor=1.5)
        page.set_content(f"<main style='display: inline-flex'>{''.join(plots)}</main>")
        page.locator("main").screenshot(path=PAIR_PLOT_PATH)


if __name__ == "__main__":
    for name in sys.argv[1:]:
        store_results(Path(name))
    PAGE_PATH.write_text(regenerate_tables(PAGE_PATH.read_text(encoding="utf-8")), encoding="utf-8")
    render_pair_plots()
