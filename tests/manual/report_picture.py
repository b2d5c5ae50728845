"""Makes docs/images/report.png: `python -m tests.manual.report_picture`."""

import tempfile
from pathlib import Path

from flows.demo import STREAM_TABLE, TRAINING_TABLE
from tests.manual.pages import DOCS
from tests.support.browser import Browser, launched
from tests.support.command import boltzflow

if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        out, models = Path(name), Path(name, "models")
        boltzflow("train", TRAINING_TABLE, "--out", models, "--tree-share", 0.1)
        flags = "--models", models, "--fn-cost", 2, "--max-fpr", 0.2
        boltzflow("backtest", STREAM_TABLE, *flags, "--out", out)
        with launched() as chromium, Browser(chromium) as browser:
            page = browser.open(out / "report.html")
            chart = page.locator("#time figure").first.bounding_box()
            page.set_viewport_size(
                {"width": 1280, "height": int(chart["y"] + chart["height"]) + 16}
            )
            page.screenshot(path=DOCS / "images" / "report.png")
