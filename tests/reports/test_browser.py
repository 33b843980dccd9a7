"""The report's script and style, in Chromium."""

import pytest
from playwright.sync_api import expect

import nbayes
from tests.browser import assert_text_contrast, type_text
from tests.support import generate_documents, write_tsv

LONG_LABEL = "/".join(f"level number {number}" for number in range(30)) + "/widgets"
MARKUP = "</script><img src=x onerror=top.ran=1>"
LABELS = {f"c{number}": f"Kitchen item {number}" for number in range(60)}
LABELS |= {"c57": "IT", "c58": LONG_LABEL, "c59": MARKUP}


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    directory = tmp_path_factory.mktemp("model")
    rows = [(LABELS[label], text) for label, text in generate_documents(0, 6000, classes=60, signal=0.15)]
    write_tsv(directory / "data/1.tsv", [*rows[:3000], *[("retired", "old words")] * 3])
    nbayes.train(directory / "data", directory / "m", method="multinomial")
    write_tsv(directory / "data/1.tsv", rows)
    nbayes.train(directory / "data", directory / "m", method="multinomial", gate=False)
    (directory / "report.html").write_text(nbayes.report(directory / "m"), "utf-8")
    return directory / "m"


@pytest.fixture
def page(chromium, model):
    page = chromium.new_page()
    errors = []
    page.on("pageerror", lambda error: errors.append(error))
    page.goto((model.parent / "report.html").as_uri())
    yield page
    assert errors == []
    assert page.evaluate("window.ran") is None
    page.close()


def test_search_ranks_exact_match_first_and_matches_last_level(page):
    search = page.get_by_label("Find a class or a term")
    labels = page.locator("#classes td.label")
    expect(labels).to_have_count(15)
    type_text(search, "it")
    expect(labels.first).to_have_text("IT")
    expect(page.locator("#classes [role=status]")).to_contain_text("15 of")
    type_text(search, "widgets")
    expect(labels).to_contain_text(["29/widgets"])
    type_text(search, "onerror")
    expect(labels).to_have_text([MARKUP])


def test_class_dialog_is_keyboard_accessible(page, model):
    inspection = nbayes.inspect(model)
    confusions = inspection["held_out"]["confusions"]
    class_metrics = inspection["held_out"]["classes"]
    assert len(confusions) > 20
    confused_labels = {confusion["actual"] for confusion in confusions}
    assert confused_labels == {
        entry["label"] for entry in class_metrics if entry["support"] and entry["recall"] < 1
    }

    for _ in range(9):
        page.keyboard.press("Tab")
        if page.evaluate("document.activeElement.type") == "search":
            break
    page.keyboard.type("IT")
    for _ in range(7):  # past the six headings
        page.keyboard.press("Tab")
    page.keyboard.press("Enter")
    expect(page.locator("#class-name")).to_have_text("IT")
    expect(page.locator("#class-terms .term")).to_have_text(inspection["telling_terms"]["IT"])
    top_confusion = next(confusion for confusion in confusions if confusion["actual"] == "IT")
    expect(page.locator("#class-for td")).to_contain_text(
        [top_confusion["predicted"], str(top_confusion["count"])]
    )
    [metrics] = [entry for entry in class_metrics if entry["label"] == "IT"]
    expect(page.locator("#class-points circle")).to_have_count(len(metrics["curve"]))

    page.keyboard.press("Tab")
    page.keyboard.press("Enter")
    expect(page.locator("#class-name")).to_have_text(top_confusion["predicted"])
    page.keyboard.press("Escape")
    expect(page.get_by_role("dialog")).to_be_hidden()
    assert page.evaluate("document.activeElement.textContent") == "IT"


def test_comparison_lists_changes_by_class(page, model):
    rows = page.locator("#comparison tbody tr")
    expect(rows.first).to_contain_text("retired3 → –")
    expect(rows.first).to_contain_text("gone")
    type_text(page.get_by_label("Find a class to compare"), "IT")
    counts = [nbayes.inspect(model, version=number, terms=0)["documents"]["IT"] for number in (1, 2)]
    expect(rows.first).to_contain_text(f"IT{counts[0]} → {counts[1]}")


def test_class_table_sorts_and_paginates(page):
    page.locator("#classes").get_by_role("button", name="Class", exact=True).click()
    expect(page.locator("#classes td.label").first).to_have_text(MARKUP)
    page.locator("#classes").get_by_role("button", name="Show more").click()
    expect(page.locator("#classes td.label")).to_have_count(60)


@pytest.mark.parametrize("theme", ["light", "dark"])
def test_text_has_sufficient_contrast(page, theme):
    page.emulate_media(color_scheme=theme)
    page.locator("#classes .class-link").first.click()
    pills = "".join(
        f"<span class='pill {severity}'>x</span>" for severity in ("good", "warn", "bad", "muted")
    )
    for selector in ("header", "#status"):
        page.locator(selector).evaluate("(element, pills) => element.innerHTML += pills", pills)
    assert_text_contrast(page)
