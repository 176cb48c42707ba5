"""The parts that several tabs share. Both show their content as plain text, never as HTML or Markdown."""

from collections.abc import Iterable

import gradio as gr

# Gradio colours a piece from purple at -1 to red at 1, and leaves it plain for None.
ColouredText = list[tuple[str, float | None]]


def notes_box(notes: Iterable[str] = ()) -> gr.Textbox:
    """Return a box of warnings and errors, which is hidden while there are none.

    Gradio's own error messages are HTML, and ours quote the user's file.
    """
    text = "\n".join(notes)
    return gr.Textbox(text, label="Note", interactive=False, visible=bool(text))


def colour_words(words: Iterable[str], strengths: Iterable[float]) -> ColouredText:
    """Return words with their strengths of colour, and a plain space after each."""
    pieces: ColouredText = []
    for word, strength in zip(words, strengths, strict=True):
        pieces += [(word, float(strength)), (" ", None)]
    return pieces
