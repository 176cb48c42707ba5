"""The page of `gpt1 app`, used in headless Chromium. Each visit also checks that no other host was asked."""

import os
import re
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import ExitStack

import openpyxl
import pandas as pd
import psutil
import pytest

import modeling_gpt1 as gpt1
from modeling_gpt1.page.served_model import ServedModel

from ..inference.heads import make_head
from ..tiny import ROOT, make, read_csv, sentences, write_csv

pytestmark = pytest.mark.web
playwright = pytest.importorskip("playwright.sync_api", reason="`make test-web` installs it")
pytest.importorskip("gradio", reason="`make test-web` installs it")

from modeling_gpt1.page import language_tabs, spreadsheet_tab  # noqa: E402
from modeling_gpt1.page.components import STRONGEST_COLOUR  # noqa: E402
from modeling_gpt1.page.server import serving  # noqa: E402

expect = playwright.expect
PATIENCE = 120  # In seconds. Only a failing test waits this long.
# As HTML or as Markdown, this would become an element, and lose some of its characters.
MARKUP = "<img src=marked> **bold** [link](marked) $$x$$"


@pytest.fixture(scope="module")
def browser():
    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    assert chromium, "These tests need chromium on the PATH."
    expect.set_options(timeout=PATIENCE * 1000)
    no_other_hosts = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
    with playwright.sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=chromium, args=[no_other_hosts, "--disable-gpu"])


@pytest.fixture
def temporary_folder(tmp_path, monkeypatch):
    """Stands in for the system's, so that a test sees everything that the page leaves there."""
    folder = tmp_path / "temporary"
    folder.mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(folder))
    return folder


@pytest.fixture
def visit(browser):
    """Open an address in a new tab."""
    context = browser.new_context()
    context.set_default_timeout(PATIENCE * 1000)
    requests = []
    messages = []
    context.on("request", lambda request: requests.append(request.url))
    context.on("console", lambda message: messages.append(message.text))

    def open_tab(address):
        tab = context.new_page()
        tab.goto(address)
        return tab

    yield open_tab
    context.close()
    assert [url for url in requests if not url.startswith(("http://127.0.0.1:", "data:", "blob:"))] == []
    assert [url for url in requests if url.endswith("/marked")] == []
    assert [message for message in messages if "Content Security Policy" in message] == []


@pytest.fixture
def closed_network(monkeypatch):
    """Stop this process from looking up any other host, and fail the test if the server tried."""
    other_hosts = []
    look_up = socket.getaddrinfo

    def look_up_loopback(host, *args, **kwargs):
        if host not in ("127.0.0.1", "localhost"):
            other_hosts.append(host)
            raise socket.gaierror(host)
        return look_up(host, *args, **kwargs)

    monkeypatch.setattr(socket, "getaddrinfo", look_up_loopback)
    monkeypatch.setenv("GRADIO_ANALYTICS_ENABLED", "True")  # The page must not follow this.
    yield
    assert other_hosts == []


@pytest.fixture
def open_page(closed_network, visit, temporary_folder):
    """Serve a model's page from this process, and open it."""
    with ExitStack() as servers:
        yield lambda model: visit(servers.enter_context(serving(ServedModel.load(model), free_port())))


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def wait_until(condition):
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.1)


def box(tab, title):
    return tab.get_by_role("textbox", name=re.compile(f"^{title}"))


def predict_on_page(tab, texts):
    """Fill the boxes by their titles, and return the coloured words once they are there."""
    for title, text in texts.items():
        box(tab, title).fill(text)
    tab.get_by_role("button", name="Predict", exact=True).click()
    expect(tab.get_by_text("Words for (red)")).to_be_visible()
    return coloured_words(tab)


def coloured_words(part):
    """Return each coloured word with its strength: up to 1 for red, and down to -1 for purple."""
    script = "spans => spans.map(span => [span.textContent.trim(), span.style.backgroundColor])"
    words = []
    for word, colour in part.locator(".score-token.highlighted").evaluate_all(script):
        numbers = [float(number) for number in re.findall(r"[\d.]+", colour)]
        if word and numbers:
            red, _green, blue, opacity = [*numbers, 1.0][:4]
            words.append((word, (opacity if red > blue else -opacity) / STRONGEST_COLOUR))
    return words


def upload(tab, path):
    tab.get_by_role("tab", name="Spreadsheet").first.click()
    tab.locator("input[type=file]").first.set_input_files(path)


def download(tab, target, name="_predictions"):
    with tab.expect_download() as started:
        tab.locator(f"a[download*={name}]").click()
    started.value.save_as(target)
    return started.value


def pick(tab, title, option):
    tab.get_by_label(title, exact=True).click()
    tab.get_by_role("option", name=option, exact=True).click()


def add_predictions(tab):
    tab.get_by_role("button", name="Add predictions").click()


def note(tab):
    return box(tab, "Note").locator("visible=true")


def files_with_content(folder):
    return [path for path in folder.rglob("*") if path.is_file() and path.stat().st_size]


def assert_shows_weights(words, weights):
    strengths = weights["weight"] / weights["weight"].abs().max()
    assert [word for word, _ in words] == weights["word"].tolist()
    assert [strength for _, strength in words] == pytest.approx(strengths.tolist(), abs=0.02)


def test_a_text_gets_its_probabilities_and_words_and_stays_text(base, open_page):
    labels = [f"cat {MARKUP}", f"dog {MARKUP}"]
    model = make_head(base, id2label=dict(enumerate(labels)), transform="classification")
    text = f"The cat {MARKUP}"
    (expected,) = gpt1.predict(model, [text]).to_dict("records")
    tab = open_page(model)

    tab.get_by_role("button", name="Predict", exact=True).click()
    expect(box(tab, "Note")).to_have_value("The text is empty.")

    assert_shows_weights(predict_on_page(tab, {"Text": text}), gpt1.explain(model, text))
    expect(box(tab, "Answer")).to_have_value(expected["prediction"])
    expect(box(tab, "Note")).to_be_hidden()
    for label in labels:
        percent = round(100 * expected[f"probability_{label}"])
        expect(tab.get_by_role("button").filter(has_text=label)).to_contain_text(f"{percent}%")

    (other_label,) = set(labels) - {expected["prediction"]}
    tab.get_by_role("button").filter(has_text=other_label).click()
    expect(tab.get_by_text(f"(purple) {other_label}")).to_be_visible()
    assert_shows_weights(coloured_words(tab), gpt1.explain(model, text, label=other_label))
    assert tab.locator("img[src=marked], a[href=marked]").count() == 0


def test_a_pair_gets_its_score(base, open_page):
    model = make_head(base, num_labels=1, symmetric=True)
    tab = open_page(model)
    words = predict_on_page(tab, {"Text": "a cat sat", "Second text": "it ran"})
    assert_shows_weights(words, gpt1.explain(model, [("a cat sat", "it ran")]))
    score = gpt1.predict(model, [("a cat sat", "it ran")])["prediction"][0]
    assert float(box(tab, "Answer").input_value()) == pytest.approx(score, abs=1e-4)


def test_a_long_text_gets_several_labels_and_a_note_that_it_was_cut(base, open_page):
    model = make_head(base, num_labels=6, problem_type="multi_label_classification")
    text = "the cat sat on a mat and a dog ran " * 10
    labels = gpt1.predict(model, [text])["prediction"][0]
    assert len(labels) > 1
    tab = open_page(model)
    assert predict_on_page(tab, {"Text": text})[0][0] == "the cat"
    expect(box(tab, "Answer")).to_have_value(", ".join(labels))
    expect(box(tab, "Note")).to_have_value(re.compile("Cut a text"))


def test_a_question_gets_its_choice(framing, open_page):
    model = (make(gpt1.GPT1ForMultipleChoice, vocab_size=len(framing)), framing)
    choices = ["sat on it", "ran", "flew"]
    tab = open_page(model)
    words = predict_on_page(tab, {"Context": "the cat", "Choices": "\n\n".join(choices)})
    assert_shows_weights(words, gpt1.explain(model, [("the cat", choices)]))
    name = gpt1.predict(model, [("the cat", choices)])["prediction"][0]
    expect(box(tab, "Answer")).to_have_value(f"{name}: {choices[int(name)]}")


def test_a_spreadsheet_comes_back_and_is_gone_once_its_tab_closes(classifier, open_page, temporary_folder, tmp_path):
    rows = pd.DataFrame({MARKUP: ["The cat sat.", "=1+1"], "number": [1, 2]})
    source = tmp_path / "new tickets (é) 100%.xlsx"
    with pd.ExcelWriter(source) as writer:
        rows.to_excel(writer, index=False)
        writer.book.active["A3"].data_type = "s"  # pandas would store "=1+1" as a formula.
    tab = open_page(classifier)

    upload(tab, source)
    expect(note(tab)).to_have_value(re.compile("^Pick the column"))
    pick(tab, "Column of the text", MARKUP)
    add_predictions(tab)
    fetched = download(tab, tmp_path / "back.xlsx")
    expected = gpt1.predict(classifier, source, text_column=MARKUP)
    pd.testing.assert_frame_equal(pd.read_excel(tmp_path / "back.xlsx"), expected, check_dtype=False)
    assert {path.name for path in files_with_content(temporary_folder)} <= {
        fetched.suggested_filename,
        "new tickets (é) 100%.xlsx",
        "new tickets é 100.xlsx",
    }

    tab.close()
    wait_until(lambda: not list(temporary_folder.rglob("*.xlsx")))


def test_a_title_above_the_header_is_read_and_kept_and_so_is_excels_form(classifier, open_page, tmp_path):
    source = tmp_path / "tickets.csv"
    source.write_text(
        "March\r\nTicket;Customer;Description\r\n1;+44 20 7946 0958;The cat sat.\r\n", "utf-8-sig", newline=""
    )
    tab = open_page(classifier)
    upload(tab, source)
    download(tab, tmp_path / "back.csv")
    expect(note(tab)).to_have_value(re.compile(r"\+44 20 7946 0958.*apostrophe"))
    assert (
        (tmp_path / "back.csv").read_bytes().startswith(b"\xef\xbb\xbfMarch\r\nTicket;Customer;Description;prediction;")
    )


def test_the_sheet_and_the_column_are_picked_beside_a_preview(classifier, open_page, tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["Read me first"])
    mails = book.create_sheet("Mails")
    for row in (["Subject", "Body", "Comment"], ["Hello", "The cat sat.", "A dog ran."]):
        mails.append(row)
    book.save(tmp_path / "mails.xlsx")
    tab = open_page(classifier)
    upload(tab, tmp_path / "mails.xlsx")
    expect(note(tab)).to_have_value(re.compile("^Pick the sheet"))

    pick(tab, "Sheet", "Mails")
    expect(tab.get_by_text("The cat sat.").locator("visible=true").first).to_be_visible()
    add_predictions(tab)
    expect(note(tab)).to_have_value("mails.xlsx: the text may be in 'Body' or 'Comment'.")
    pick(tab, "Column of the text", "Body")
    add_predictions(tab)
    download(tab, tmp_path / "back.xlsx")
    sheets = pd.read_excel(tmp_path / "back.xlsx", sheet_name=None)
    assert list(sheets) == ["Sheet", "Mails"]
    assert sheets["Mails"]["probability_cat"][0] == gpt1.predict(classifier, ["The cat sat."])["probability_cat"][0]


def test_rows_are_counted_and_an_error_clears_nothing(classifier, open_page, tmp_path, monkeypatch):
    may_go_on = threading.Event()

    def pausing_predict(*args, on_rows, **keywords):
        def pause_after(done, total):
            on_rows(done, total)
            if done:
                may_go_on.wait(PATIENCE)

        return gpt1.predict(*args, on_rows=pause_after, **keywords)

    monkeypatch.setattr(spreadsheet_tab, "predict", pausing_predict)
    tab = open_page(classifier)
    upload(tab, write_csv(tmp_path / "new.csv", [["text"], *([text] for text in sentences(100))]))
    expect(note(tab)).to_have_value("32 of 100 rows are done.")
    may_go_on.set()
    expect(note(tab)).to_have_value("Added predictions to 100 row(s).")

    tab.get_by_label("Clear").locator("visible=true").click()
    (tmp_path / "old.xls").write_bytes(b"old")
    upload(tab, tmp_path / "old.xls")
    expect(note(tab)).to_have_value(re.compile(r"^old\.xls is a .* save it as \.xlsx\.$"))
    expect(tab.get_by_label("old.xls")).to_be_visible()
    download(tab, tmp_path / "back.csv")
    assert len(read_csv(tmp_path / "back.csv")) == 100


def test_a_clicked_class_shows_the_words_of_the_text_that_was_answered(classifier, open_page):
    tab = open_page(classifier)
    predict_on_page(tab, {"Text": "The cat sat."})
    other_label = "cat" if box(tab, "Answer").input_value() == "other" else "other"
    box(tab, "Text").fill("A dog ran away.")
    tab.get_by_role("button").filter(has_text=other_label).click()
    expect(tab.get_by_text(f"(purple) {other_label}")).to_be_visible()
    assert [word for word, _ in coloured_words(tab)] == ["The", "cat", "sat."]


def test_a_long_class_name_leaves_its_percentage_in_view_on_a_phone(base, open_page):
    tab = open_page(make_head(base, id2label={0: "why_" * 20, 1: "short"}, transform="classification"))
    tab.set_viewport_size({"width": 360, "height": 800})
    predict_on_page(tab, {"Text": "The cat sat."})
    right_edges = tab.locator(".confidence").evaluate_all("all => all.map(each => each.getBoundingClientRect().right)")
    assert len(right_edges) == 2
    assert max(right_edges) <= 360


def test_the_page_serves_no_other_file_and_answers_to_no_other_name(
    classifier, open_page, temporary_folder, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("GRADIO_ALLOWED_PATHS", str(tmp_path))
    tab = open_page(classifier)
    (own_folder,) = temporary_folder.glob("gpt1-app-*")
    # Gradio alone would serve the first three.
    folders = [tmp_path, own_folder, tmp_path / ".gradio" / "cached_examples"]
    paths = [write_csv(folder / "other.csv", [["text"]]) for folder in folders]
    for path in [*paths, classifier / "config.json"]:
        for route in ("file=", "file/"):
            assert tab.request.get(f"{tab.url}gradio_api/{route}{path}").status == 403
    assert tab.request.get(tab.url, headers={"Host": "another-name.invalid"}).status == 400
    assert "default-src 'self'" in tab.request.get(tab.url).headers["content-security-policy"]


def test_a_continuation_is_shown_while_it_is_written(base, open_page, monkeypatch):
    may_go_on = threading.Event()

    def pausing_generate(prompt, on_text, **keywords):
        def pause_after(piece):
            on_text(piece)
            may_go_on.wait(PATIENCE)

        return gpt1.generate(prompt, on_text=pause_after, **keywords)

    monkeypatch.setattr(language_tabs, "generate", pausing_generate)
    tab = open_page(base)
    box(tab, "Beginning").fill(MARKUP)
    tab.get_by_label("number input for Temperature").fill("0")
    tab.get_by_label("number input for New tokens").fill("20")
    tab.get_by_role("button", name="Write").click()
    expect(box(tab, "Continuation")).to_have_value(MARKUP)
    may_go_on.set()
    expected = gpt1.generate(MARKUP, model=base, temperature=0, max_new_tokens=20)
    expect(box(tab, "Continuation")).to_have_value(expected)


@pytest.mark.parametrize("action", ["reload", "close", "stop", "write again"])
def test_writing_ends_when_it_is_no_longer_wanted(base, open_page, monkeypatch, action):
    ended = []

    def endless_generate(prompt, on_text, **keywords):
        try:
            on_text(prompt)
            for _ in range(PATIENCE * 20):
                time.sleep(0.1)
                on_text(".")
        finally:
            ended.append(prompt)

    monkeypatch.setattr(language_tabs, "generate", endless_generate)
    tab = open_page(base)

    def write(prompt):
        box(tab, "Beginning").fill(prompt)
        tab.get_by_role("button", name="Write").click()
        expect(box(tab, "Continuation")).to_have_value(re.compile(rf"^{prompt}\.\.\."))

    write("first")
    actions = {"reload": tab.reload, "close": tab.close, "stop": tab.get_by_role("button", name="Stop").click}
    actions.get(action, lambda: write("second"))()
    wait_until(lambda: ended == ["first"])


def test_each_line_gets_the_commands_surprisal_for_every_word(base, open_page, tmp_path):
    text = f"The cat {MARKUP}\nA dog ran.\n\nIt sat."
    (tmp_path / "lines.txt").write_text(text)
    expected = gpt1.surprisal(tmp_path / "lines.txt", tmp_path / "expected.csv", model=base)
    tab = open_page(base)
    tab.get_by_role("tab", name="Surprisal").click()
    box(tab, "Text").fill(text)
    tab.get_by_role("button", name="Colour").click()
    download(tab, tmp_path / "back.csv", name="surprisal")
    assert read_csv(tmp_path / "back.csv") == read_csv(tmp_path / "expected.csv")

    words, strengths = zip(*coloured_words(tab.locator("#surprisal")), strict=True)
    assert list(words) == [f"{row.word} {row.surprisal:.1f}" for row in expected.itertuples()]
    assert strengths == pytest.approx((expected["surprisal"] / 20).clip(upper=1).tolist(), abs=0.02)
    expect(tab.get_by_text("20 bits")).to_be_visible()


def test_an_exported_classifier_answers_and_explains(classifier, open_page, tmp_path):
    pytest.importorskip("onnxruntime")
    gpt1.export(classifier, output_dir=tmp_path / "export", format="onnx")
    words = predict_on_page(open_page(tmp_path / "export"), {"Text": "The cat sat."})
    assert_shows_weights(words, gpt1.explain(classifier, "The cat sat."))


@pytest.mark.parametrize(("format", "library"), [("onnx", "onnxruntime"), ("ctranslate2", "ctranslate2")])
def test_an_exported_language_model_only_continues(base, open_page, tmp_path, format, library):
    pytest.importorskip(library)
    gpt1.export(base, output_dir=tmp_path / "export", format=format)
    tab = open_page(tmp_path / "export")
    box(tab, "Beginning").fill("The cat")
    tab.get_by_role("button", name="Write").click()
    expect(box(tab, "Continuation")).to_have_value(re.compile(r"^The cat.*\w", re.DOTALL))
    expect(tab.get_by_role("tab", name="Surprisal")).to_have_count(0)


def test_a_taken_port_is_an_error(classifier):
    with socket.create_server(("127.0.0.1", 0)) as taken, pytest.raises(OSError, match="another --port"):
        gpt1.app(classifier, port=taken.getsockname()[1], open_browser=False)


def test_the_command_opens_a_page_on_loopback_and_leaves_nothing_when_killed(
    classifier, visit, temporary_folder, tmp_path
):
    opened = tmp_path / "opened"
    port = free_port()
    environment = os.environ | {
        "TMPDIR": str(temporary_folder),
        "BROWSER": f"sh -c 'echo $0 > {opened}' %s",
        "GRADIO_SERVER_NAME": "localhost",  # The page must not follow this.
    }
    command = [sys.executable, "-m", "modeling_gpt1", "app", "--model", str(classifier), "--port", str(port)]
    with subprocess.Popen(command, cwd=ROOT, env=environment, stderr=subprocess.PIPE, text=True) as process:
        try:
            wait_until(lambda: process.poll() is not None or (opened.exists() and opened.read_text()))
            address = opened.read_text().strip()
            assert address == f"http://127.0.0.1:{port}"
            connections = psutil.Process(process.pid).net_connections()
            assert [each.laddr for each in connections if each.status == "LISTEN"] == [("127.0.0.1", port)]

            tab = visit(address)
            upload(tab, write_csv(tmp_path / "new.csv", [["text"], ["The cat sat."]]))
            download(tab, tmp_path / "back.csv")
            assert "prediction" in (tmp_path / "back.csv").read_text()
        finally:
            process.send_signal(signal.SIGTERM)
        _, printed = process.communicate()
    assert process.returncode == 0
    assert f"The page is at {address}" in printed
    assert list(temporary_folder.glob("gpt1-app-*")) == []
    assert list(temporary_folder.rglob("*.csv")) == []
