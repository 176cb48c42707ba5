"""The tabs of a language model: one continues a text, and one colours a text by surprisal."""

import queue
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import gradio as gr

from ..inference.generation import generate
from ..inference.surprisal import surprisal
from ..loading.engines import Engine
from .components import colour_words, notes_box
from .served_model import ServedModel

_BITS_OF_FULL_COLOUR = 20
_MOST_LISTED_WORDS = 5


def add_language_tabs(served: ServedModel) -> None:
    """Add the tabs to the page that is being built."""
    _add_generation_tab(served)
    model, _ = served.pair
    if not isinstance(model, Engine):  # `surprisal` takes no export.
        _add_surprisal_tab(served)


def _add_generation_tab(served: ServedModel) -> None:
    with gr.Tab("Continue"), gr.Row():
        with gr.Column():
            prompt = gr.Textbox(label="Beginning", lines=3)
            length = gr.Slider(1, 500, value=100, step=1, precision=0, label="New tokens")
            temperature = gr.Slider(0, 2, value=0.8, step=0.05, label="Temperature")
            button = gr.Button("Write", variant="primary")
        with gr.Column():
            continuation = gr.Textbox(label="Continuation", lines=12, interactive=False)
            notes = notes_box()

    def stream(text: str, max_new_tokens: int, temperature: float) -> Iterator[dict[Any, Any]]:
        """Show the text as it grows. `generate` runs in a thread, because it hands its pieces to a callback."""
        pieces: queue.SimpleQueue[str | None] = queue.SimpleQueue()

        def write() -> list[str]:
            with served.answering() as messages:
                generate(
                    text, model=served.pair, max_new_tokens=max_new_tokens, temperature=temperature, on_text=pieces.put
                )
            return messages

        with ThreadPoolExecutor(max_workers=1) as executor:
            writing = executor.submit(write)
            writing.add_done_callback(lambda _: pieces.put(None))
            written = ""
            while (piece := pieces.get()) is not None:
                written += piece
                yield {continuation: written}
        yield {continuation: written, notes: notes_box(writing.result())}

    button.click(stream, [prompt, length, temperature], [continuation, notes])


def _add_surprisal_tab(served: ServedModel) -> None:
    with gr.Tab("Surprisal"):
        text_box = gr.Textbox(label="Text", lines=3)
        button = gr.Button("Colour", variant="primary")
        notes = notes_box()
        words = gr.HighlightedText(label="The redder a word, the less the model expected it", interactive=False)
        listing = gr.Textbox(label="Most surprising words", interactive=False)

    def show_surprisal(text: str) -> dict[Any, Any]:
        shown: dict[Any, Any] = {words: None, listing: ""}
        with served.answering() as messages:
            rows = surprisal([text], model=served.pair)
            strengths = (rows["surprisal"] / _BITS_OF_FULL_COLOUR).clip(upper=1)
            highest = rows.nlargest(_MOST_LISTED_WORDS, "surprisal")
            shown[words] = colour_words(rows["word"], strengths)
            shown[listing] = ", ".join(f"{row.word} ({row.surprisal:.1f} bits)" for row in highest.itertuples())
        return shown | {notes: notes_box(messages)}

    button.click(show_surprisal, text_box, [words, listing, notes])
