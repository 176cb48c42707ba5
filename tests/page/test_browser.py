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

import pandas as pd
import psutil
import pytest

import modeling_gpt1 as gpt1
from modeling_gpt1.page.served_model import ServedModel

from ..inference.heads import make_head
from ..tiny import ROOT, make, write_csv

pytestmark = pytest.mark.web
playwright = pytest.importorskip("playwright.sync_api", reason="`make test-web` installs it")
pytest.importorskip("gradio", reason="`make test-web` installs it")

from modeling_gpt1.page import language_tabs  # noqa: E402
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


def coloured_words(tab):
    """Return each coloured word with its strength: up to 1 for red, and down to -1 for purple."""
    script = "spans => spans.map(span => [span.textContent.trim(), span.style.backgroundColor])"
    words = []
    for word, colour in tab.locator(".score-token.highlighted").evaluate_all(script):
        numbers = [float(number) for number in re.findall(r"[\d.]+", colour)]
        if word and numbers:
            red, _green, blue, opacity = [*numbers, 1.0][:4]
            words.append((word, opacity if red > blue else -opacity))
    return words


def upload(tab, path):
    tab.get_by_role("tab", name="Spreadsheet").click()
    tab.locator("input[type=file]").set_input_files(path)


def download(tab, target):
    with tab.expect_download() as started:
        tab.locator("a[download*=_predictions]").click()
    started.value.save_as(target)
    return started.value


def files_with_content(folder):
    return [path for path in folder.rglob("*") if path.is_file() and path.stat().st_size]


def assert_shows_weights(words, weights):
    strengths = weights["weight"] / weights["weight"].abs().max()
    assert [word for word, _ in words] == weights["word"].tolist()
    assert [strength for _, strength in words] == pytest.approx(strengths.tolist(), abs=0.01)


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
    expect(box(tab, "Note")).to_have_value(re.compile(f"^new tickets.* has no text column.*{re.escape(MARKUP[:40])}"))
    assert files_with_content(temporary_folder) == []

    tab.get_by_role("button", name="Options").click()
    box(tab, "Column of the text").fill(MARKUP)
    upload(tab, source)
    fetched = download(tab, tmp_path / "back.xlsx")
    expected = gpt1.predict(classifier, source, text_column=MARKUP)
    pd.testing.assert_frame_equal(pd.read_excel(tmp_path / "back.xlsx"), expected, check_dtype=False)
    assert [path.name for path in files_with_content(temporary_folder)] == [fetched.suggested_filename]

    tab.close()
    wait_until(lambda: not list(temporary_folder.rglob("*.xlsx")))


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


def test_a_text_is_coloured_by_surprisal(base, open_page):
    text = f"The cat {MARKUP}"
    expected = gpt1.surprisal([text], model=base)
    tab = open_page(base)
    tab.get_by_role("tab", name="Surprisal").click()
    box(tab, "Text").fill(text)
    tab.get_by_role("button", name="Colour").click()
    expect(box(tab, "Most surprising")).to_have_value(re.compile(rf"\({expected['surprisal'].max():.1f} bits"))
    words, strengths = zip(*coloured_words(tab), strict=True)
    assert list(words) == text.split()
    assert strengths == pytest.approx((expected["surprisal"] / 20).clip(upper=1).tolist(), abs=0.01)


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
