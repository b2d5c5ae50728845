"""The library's page and the example notebook run as they stand."""

from itertools import pairwise

import nbclient
import nbformat
import pytest

from tests.manual.pages import DOCS, ROOT, blocks


@pytest.fixture
def clone(tmp_path, monkeypatch):
    """A folder with the repository's data, in which the examples may write."""
    (tmp_path / "flows").mkdir()
    (tmp_path / "flows" / "demo").symlink_to(ROOT / "flows" / "demo")
    (tmp_path / "docs").mkdir()
    monkeypatch.chdir(tmp_path)
    return tmp_path


def test_the_examples_print_what_the_page_shows(clone, capsys):
    names, found = {}, blocks((DOCS / "library.md").read_text(), "python", "text")
    for block, following in pairwise(found):
        if block.language == "python":
            exec(block.text, names)
            shown = following.text if following.language == "text" else ""
            assert sorted(capsys.readouterr().out.splitlines()) == sorted(shown.splitlines())
    assert "flow" in names


@pytest.mark.slow
def test_the_notebook_runs_and_shows_the_report(clone, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    monkeypatch.setenv("IPYTHONDIR", str(clone / "ipython"))
    notebook = nbformat.read(DOCS / "flights.ipynb", 4)
    nbclient.execute(notebook, cwd=str(clone / "docs"), timeout=300)
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", ())]
    pages = [output.data.get("text/html", "") for output in outputs if "data" in output]
    assert sum("<iframe" in page and "static threshold" in page for page in pages) == 1
    assert sum("<table" in page and "risk" in page for page in pages) == 2
