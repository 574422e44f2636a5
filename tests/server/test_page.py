"""The page, in a real browser."""

import json
import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from tests import documents

CHROMIUM = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "chrome"))), None)
pytestmark = pytest.mark.skipif(not CHROMIUM, reason="needs Chromium on the PATH")
expect.set_options(timeout=120_000)  # A first search compiles.


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM, args=["--no-proxy-server"])


@pytest.fixture
def page(browser, address):
    page, faults = browser.new_page(), []
    page.on("pageerror", lambda error: faults.append(error))
    page.on("request", lambda x: address in x.url or x.url.startswith("data:") or faults.append(x))
    page.goto(address)
    yield page
    page.close()
    assert not faults


def questions(page):
    return [box.input_value() for box in page.locator(".question").all()]


def tab_to(page, name):
    for _ in range(80):
        page.keyboard.press("Tab")
        if page.evaluate("(x => x.ariaLabel ?? x.textContent)(document.activeElement)") == name:
            return
    raise AssertionError(f"The keyboard does not reach {name}.")


def test_a_quiz_is_made_by_keyboard_alone(page):
    text = f"😀 <img src=x> {documents.CLEAN}"
    page.locator("#text").focus()
    page.keyboard.insert_text(text)
    page.keyboard.press("Tab")
    page.keyboard.type("3")
    page.keyboard.press("Enter")
    expect(page.get_by_role("status")).to_have_text("3 questions.")
    first, _, third = questions(page)

    for action in ("Drop, question 2", "Up, question 2"):
        tab_to(page, action)
        page.keyboard.press("Enter")
    assert questions(page) == [third, first]

    page.locator("#text").focus()
    for key in ("Control+End", "ArrowLeft", *4 * ["Shift+ArrowLeft"], "Control+Enter"):
        page.keyboard.press(key)
    expect(page.get_by_label("Question 3", exact=True)).to_be_focused()
    page.keyboard.press("Control+a")
    page.keyboard.type("When was <b>it</b> restored?")
    marked = page.locator("#questions mark").all_inner_texts()
    assert sorted(page.locator("#marks mark").all_text_contents()) == sorted(marked)

    tab_to(page, "Format")
    page.keyboard.type("JSON")
    tab_to(page, "Export")
    with page.expect_download() as download:
        page.keyboard.press("Enter")
    rows = [json.loads(line) for line in download.value.path().read_text().splitlines()]
    assert [row["question"] for row in rows] == [third, first, "When was <b>it</b> restored?"]
    assert [row["answer"] for row in rows] == marked and page.locator("img, b").count() == 0
    assert rows[2]["answer_start"] == text.index("1975")


def test_a_dropped_file_gives_every_format_on_a_phone(page, tmp_path):
    page.set_viewport_size({"width": 340, "height": 640})
    documents.write_pdf(scan := tmp_path / "scan.pdf", scanned=True)
    page.get_by_label("File", exact=True).set_input_files(scan)
    expect(page.get_by_role("alert")).to_contain_text("scan.pdf has no text")

    documents.write_pdf(path := tmp_path / "canal.pdf")
    make = """bytes => { const data = new DataTransfer();
        data.items.add(new File([new Uint8Array(bytes)], "canal.pdf")); return data; }"""
    dropped = page.evaluate_handle(make, list(path.read_bytes()))
    page.dispatch_event("#text", "drop", {"dataTransfer": dropped})
    expect(page.locator("#text")).to_have_value(documents.CLEAN)
    page.get_by_label("Kind").select_option("4")
    page.get_by_role("button", name="Generate").click()
    expect(page.get_by_role("status")).to_have_text("10 questions.")
    assert page.evaluate("document.documentElement.scrollWidth") <= 340

    before = questions(page)
    page.get_by_label("Drop, question 1", exact=True).click()
    page.get_by_role("button", name="Undo").click()
    assert questions(page) == before
    page.locator("#text").press("Control+Home")
    page.keyboard.insert_text("A new start.\n\n")  # The answers move with their words.

    names = []
    for n in range(page.locator("#format option").count()):
        page.get_by_label("Format").select_option(index=n)
        with page.expect_download() as download:
            page.get_by_role("button", name="Export").click()
        names.append(download.value.suggested_filename.removeprefix("canal."))
        download.value.save_as(tmp_path / f"quiz.{names[-1]}")
    assert names == ["html", "apkg", "gift", "csv", "jsonl", "json", "jsonl"]

    quiz = page.context.browser.new_page()
    quiz.set_content((tmp_path / "quiz.html").read_text())
    quiz.emulate_media(media="print")
    assert (
        quiz.locator(".key tr:visible").count() == 10 and not quiz.locator("mark:visible").count()
    )
