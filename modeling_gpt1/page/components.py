"""The parts that several tabs share. They show their content as plain text, never as HTML or Markdown."""

import re
from collections.abc import Iterable

import gradio as gr

# Gradio colours a piece from purple at -1 to red at 1, and leaves it plain for None.
ColouredText = list[tuple[str, float | None]]

STRONGEST_COLOUR = 0.5  # A word stays readable on this.
# A long class name wraps, so that its percentage stays in view on a phone.
STYLE = """
.confidence-set .text { min-width: 0; overflow-wrap: anywhere; white-space: normal; }
.confidence-set .confidence { flex: none; }
.confidence-set .inner-wrap, .confidence-set .label { min-width: 0; }
"""
_FLAG = re.compile(r"(?<![\w-])--([a-z_]+)")
_FOLDER = re.compile(r"(?<![\w.])(?:[A-Za-z]:)?[/\\](?:[^/\\\s]+[/\\])+")


def notes_box(notes: Iterable[str] = ()) -> gr.Textbox:
    """Return a box of warnings and errors, which is hidden while there are none.

    Gradio's own error messages are HTML, and ours quote the user's file.
    """
    text = "\n".join(map(for_visitor, notes))
    return gr.Textbox(text, label="Note", interactive=False, visible=bool(text))


def for_visitor(message: str) -> str:
    """Reword a message for someone who has no command line: leave out the server's folders and the advice on flags."""
    first, *others = re.split(r"(?<=\.) (?=[A-Z])", _FOLDER.sub("", message))
    cause = _FLAG.sub(lambda flag: flag[1].replace("_", " "), first)
    return " ".join([cause, *(sentence for sentence in others if not _FLAG.search(sentence))])


def colour_words(words: Iterable[str], strengths: Iterable[float]) -> ColouredText:
    """Return words with their strengths of colour, from -1 to 1, and a plain space after each."""
    pieces: ColouredText = []
    for word, strength in zip(words, strengths, strict=True):
        pieces += [(word, STRONGEST_COLOUR * float(strength)), (" ", None)]
    return pieces
