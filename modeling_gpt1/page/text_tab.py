"""The tab on which a fine-tuned model answers for a typed text, and shows the words behind its answer."""

import math
from collections.abc import Iterator
from typing import Any

import gradio as gr
import pandas as pd

from ..inference.explanation import Example, explain
from ..inference.head import Head
from ..inference.prediction import predict
from .components import ColouredText, colour_words, notes_box
from .served_model import ServedModel

_TITLE_OF_ROLE = {"text": "Text", "text_pair": "Second text", "question": "Question"}
# Each removal is a forward pass, so in a longer text several words are removed at a time.
_MOST_REMOVALS = 60


def add_text_tab(served: ServedModel, head: Head) -> None:
    """Add the tab to the page that is being built."""
    with gr.Tab("Text"), gr.Row():
        with gr.Column():
            boxes = [gr.Textbox(label=title, lines=3) for title in _box_titles(head)]
            button = gr.Button("Predict", variant="primary")
            notes = notes_box()
            words = gr.HighlightedText(label="Words", interactive=False)
        with gr.Column():
            answer = gr.Textbox(label="Answer", interactive=False)
            probabilities = gr.Label(label="Probabilities", show_heading=False, visible=False)
    answered = gr.State(())  # These texts have the answer that is shown, whatever has been typed since.

    def show_answer(*texts: str) -> Iterator[dict[Any, Any]]:
        """Show the answer at once, and then the words, which take longer."""
        row = None
        with served.answering() as messages:
            row = _predict(served, head, texts)
        by_label = _with_prefix(row or {}, "probability_")
        yield {
            answered: texts,
            answer: _answer_text(row) if row else "",
            probabilities: gr.Label(by_label, visible=bool(by_label)),
            words: gr.HighlightedText(None, label="Words"),
            notes: notes_box(messages),
        }
        if row:
            yield show_words(texts, label=None)

    def show_words_for_clicked_label(click: gr.SelectData, texts: tuple[str, ...]) -> dict[Any, Any]:
        return show_words(texts, label=click.value)

    def show_words(texts: tuple[str, ...], label: str | None) -> dict[Any, Any]:
        num_words = sum(len(text.split()) for text in texts)
        span = max(1, math.ceil(num_words / _MOST_REMOVALS))
        shown = gr.HighlightedText(None, label="Words")
        with served.answering() as messages:
            example = _read_example(head, texts)
            weights = explain(served.pair, [example], label=label, span=span, transform=head.transform)
            title = f"Words for (red) and against (purple) {weights['label'][0]}"
            shown = gr.HighlightedText(_colour_parts(weights), label=title)
        return {words: shown, notes: notes_box(messages)}

    button.click(show_answer, boxes, [answered, answer, probabilities, words, notes], show_progress_on=words)
    probabilities.select(show_words_for_clicked_label, answered, [words, notes], show_progress_on=words)


def _box_titles(head: Head) -> list[str]:
    if head.has_choices:
        return ["Context and question", "Choices, one on each line"]
    if head.transform is None:  # The checkpoint does not say whether it was trained on pairs.
        return ["Text", "Second text, if the model reads pairs"]
    return [_TITLE_OF_ROLE[role] for role in head.roles]


def _read_example(head: Head, texts: tuple[str, ...]) -> Example:
    """Turn the contents of the boxes into an example, as `predict` and `explain` take it."""
    if head.has_choices:
        choices = [line for line in texts[1].splitlines() if line.strip()]
        if len(choices) < 2:
            raise ValueError("Type two or more choices, each on a line of its own.")
        return texts[0], choices
    if head.transform is None and not texts[1].strip():
        return texts[0]
    return texts if len(texts) > 1 else texts[0]


def _predict(served: ServedModel, head: Head, texts: tuple[str, ...]) -> dict[str, Any]:
    """Return the row that `predict` gives for the contents of the boxes."""
    example: Any = _read_example(head, texts)
    if not texts[0].strip():
        raise ValueError("The text is empty.")
    frame = predict(served.pair, [example], transform=head.transform)
    if frame["prediction"].isna().all():
        raise ValueError("One of the texts is empty.")
    return frame.to_dict("records")[0]


def _answer_text(row: dict[str, Any]) -> str:
    prediction = row["prediction"]
    if scores := _with_prefix(row, "score_"):
        return ", ".join(f"{name}: {score:g}" for name, score in scores.items())
    if isinstance(prediction, float):
        return f"{prediction:g}"
    if isinstance(prediction, list):
        return ", ".join(prediction) or "no label"
    if "choices" in row:
        choice_of_name = dict(zip(_with_prefix(row, "probability_"), row["choices"], strict=True))
        return f"{prediction}: {choice_of_name[prediction]}"
    return prediction


def _with_prefix(row: dict[str, Any], prefix: str) -> dict[str, float]:
    return {name.removeprefix(prefix): value for name, value in row.items() if name.startswith(prefix)}


def _colour_parts(weights: pd.DataFrame) -> ColouredText:
    """Colour each word by its share of the largest weight. Each text and each choice gets a line."""
    largest = weights["weight"].abs().max() or 1.0
    pieces: ColouredText = []
    for part, rows in weights.groupby("part", sort=False):
        if pieces:
            pieces.append(("\n", None))
        if part.startswith("choice_"):
            pieces.append((f"{part.removeprefix('choice_')}: ", None))
        pieces += colour_words(rows["word"], rows["weight"] / largest)
    return pieces
