"""The tabs of a language model: one continues a text, and one colours a text by surprisal."""

from collections.abc import Iterator
from typing import Any

import gradio as gr
import pandas as pd

from ..inference.generation import generate
from ..inference.surprisal import surprisal
from ..loading.engines import Engine
from .background import Jobs, Report
from .components import ColouredText, colour_words, notes_box
from .served_model import ServedModel
from .visitor_files import VisitorFiles

_BITS_OF_FULL_COLOUR = 20


def add_language_tabs(served: ServedModel, downloads: VisitorFiles, page: gr.Blocks) -> None:
    """Add the tabs to the page that is being built."""
    _add_generation_tab(served, page)
    model, _ = served.pair
    if not isinstance(model, Engine):  # `surprisal` takes no export.
        _add_surprisal_tab(served, downloads)


def _add_generation_tab(served: ServedModel, page: gr.Blocks) -> None:
    with gr.Tab("Continue"), gr.Row():
        with gr.Column():
            prompt = gr.Textbox(label="Beginning", lines=3)
            length = gr.Slider(1, 500, value=100, step=1, precision=0, label="New tokens")
            temperature = gr.Slider(0, 2, value=0.8, step=0.05, label="Temperature")
            with gr.Row():
                write_button = gr.Button("Write", variant="primary")
                stop_button = gr.Button("Stop")
        with gr.Column():
            continuation = gr.Textbox(label="Continuation", lines=12, interactive=False)
            notes = notes_box()
    jobs = Jobs()

    def stream(request: gr.Request, text: str, max_new_tokens: int, temperature: float) -> Iterator[dict[Any, Any]]:
        def write(report: Report) -> None:
            pieces = []

            def show(piece: str) -> None:
                pieces.append(piece)
                report(("".join(pieces), []))

            with served.answering() as messages:
                generate(text, model=served.pair, max_new_tokens=max_new_tokens, temperature=temperature, on_text=show)
            report(("".join(pieces), messages))

        for written, messages in jobs.run(str(request.session_hash), write):
            yield {continuation: written, notes: notes_box(messages)}

    def stop(request: gr.Request) -> None:
        jobs.stop(str(request.session_hash))

    at_once: dict[str, Any] = {"trigger_mode": "multiple", "concurrency_limit": None, "show_progress": "hidden"}
    write_button.click(stream, [prompt, length, temperature], [continuation, notes], **at_once)
    stop_button.click(stop, **at_once)
    page.unload(stop)


def _add_surprisal_tab(served: ServedModel, downloads: VisitorFiles) -> None:
    steps = range(0, _BITS_OF_FULL_COLOUR + 1, 5)
    scale = colour_words([f"{bits} bits" for bits in steps], [bits / _BITS_OF_FULL_COLOUR for bits in steps])
    with gr.Tab("Surprisal"):
        text_box = gr.Textbox(label="Text, with a sentence on each line", lines=3)
        button = gr.Button("Colour", variant="primary")
        notes = notes_box()
        words = gr.HighlightedText(label="Each word's surprisal, in bits", interactive=False, elem_id="surprisal")
        gr.HighlightedText(scale, label="The redder a word, the less the model expected it", interactive=False)
        download = gr.File(label="The table of these values", interactive=False, visible=False)

    def show_surprisal(request: gr.Request, text: str) -> dict[Any, Any]:
        shown: dict[Any, Any] = {words: None, download: gr.File(None, visible=False)}
        with served.answering() as messages, downloads.replacing(str(request.session_hash), "surprisal.csv") as table:
            shown[words] = _colour_lines(surprisal(text.splitlines() or [""], table, model=served.pair))
            shown[download] = gr.File(str(table), visible=True)
        return shown | {notes: notes_box(messages)}

    button.click(show_surprisal, text_box, [words, download, notes])


def _colour_lines(rows: pd.DataFrame) -> ColouredText:
    pieces: ColouredText = []
    for _, line in rows.groupby("sentence_id"):
        if pieces:
            pieces.append(("\n", None))
        numbered = [f"{row.word} {row.surprisal:.1f}" for row in line.itertuples()]
        pieces += colour_words(numbered, (line["surprisal"] / _BITS_OF_FULL_COLOUR).clip(upper=1))
    return pieces
