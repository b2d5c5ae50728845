import pytest

from flows.pages.tables import Cell, table
from tests.support.browser import DESKTOP, PHONE
from tests.support.gallery import KEYS, gallery, page_of
from tests.support.page_checks import assert_accessible, assert_whole

ROWS = ".table[data-first] tbody th:visible"


@pytest.fixture(scope="module")
def html():
    return gallery()


def test_every_component_is_accessible(browser, html):
    page = browser.open(html)
    assert_accessible(page)
    assert_whole(page, 320)
    assert html == gallery()


@pytest.mark.parametrize("width", [PHONE, pytest.param(DESKTOP, marks=pytest.mark.slow)])
def test_rows_are_sorted_and_found_by_keyboard(browser, html, width):
    page = browser.open(html, width=width)
    shown, saving = page.locator(ROWS).all_inner_texts, page.get_by_role("button", name="Saving")
    saving.press("Enter")
    assert shown()[:3] == ["shop-10", "␣", "⟨empty⟩"]
    saving.press("Enter")
    assert shown()[0].startswith("tenant/")
    assert page.inner_text("[aria-sort=ascending]") == "Saving"

    page.get_by_role("button", name="Show all 12").press("Enter")
    assert page.inner_text(":focus th") == "shop-10"
    assert shown()[-1] == "shop-7", "an unknown saving comes last either way"
    assert len(set(shown())) == len(KEYS)

    page.get_by_role("button", name="Key").press("Enter")
    for wanted, found in ("SHOP", ["shop-7", "shop-10"]), ("a b", ["a b", "a⍽b"]), ("?", []):
        page.get_by_role("searchbox").fill(wanted)
        assert shown() == found
    assert page.inner_text("[role=status]") == "None found"
    page.get_by_role("searchbox").fill("tenant/2/eu")
    assert len(shown()) == 1, "by the part of its name that is left out"


@pytest.mark.slow
def test_without_scripts_all_rows_show_and_no_dead_control(browser, html):
    page = browser.open(html, scripts=False)
    assert page.locator(ROWS).count() == len(KEYS)
    assert page.locator("button:visible, input:visible").count() == 0


def test_a_line_never_ends_between_a_minus_and_its_money(browser):
    losses = [Cell("i" * length + " −$201,014", value="−$5") for length in range(20, 60, 2)]
    page = browser.open(page_of(table("Losses", ["Loss"], [[each] for each in losses])), width=320)
    tops = r"""body => [...body.querySelectorAll("div")].map((div) => {
        const texts = document.createTreeWalker(div, NodeFilter.SHOW_TEXT), tops = new Set();
        for (let text; (text = texts.nextNode()); ) for (const at of text.data.matchAll(/[−\d]/g)) {
            const sign = new Range();
            sign.setStart(text, at.index), sign.setEnd(text, at.index + 1);
            tops.add(sign.getBoundingClientRect().top);
        }
        return tops.size;
    })"""
    assert page.locator("tbody").evaluate(tops) == [1] * len(losses)
    assert page.inner_text("tbody th") == losses[0].shown
    assert page.get_attribute("tbody th", "data-text") == "−$5"
