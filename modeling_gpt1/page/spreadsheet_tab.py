"""The tab that takes a spreadsheet, and gives it back with a fine-tuned model's predictions."""

import os
import shutil
from pathlib import Path
from typing import Any

import gradio as gr

from ..inference.file_names import predictions_file
from ..inference.head import Head
from ..inference.prediction import predict
from .components import notes_box
from .downloads import Downloads
from .served_model import ServedModel


def add_spreadsheet_tab(served: ServedModel, head: Head, downloads: Downloads, page: gr.Blocks) -> None:
    """Add the tab to the page that is being built."""
    with gr.Tab("Spreadsheet"):
        upload = gr.File(label="A CSV, TSV, Excel, JSON or Parquet file")
        notes = notes_box()
        download = gr.File(label="The file with predictions", interactive=False, visible=False)
        with gr.Accordion("Options", open=False):
            # An error names the flag of `gpt1 predict` that would help, so each box shows its flag.
            options = {
                name: gr.Textbox(label=title, info=f"`--{name}`") for name, title in _option_titles(head).items()
            }

    def add_predictions(request: gr.Request, uploaded: str, *values: str) -> dict[Any, Any]:
        source = Path(uploaded)
        keywords: dict[str, Any] = {name: value for name, value in zip(options, values, strict=True) if value}
        if "choice_columns" in keywords:
            keywords["choice_columns"] = [name.strip() for name in keywords["choice_columns"].split(",")]

        output = downloads.reserve(str(request.session_hash), predictions_file(source).name)
        try:
            with served.answering() as messages:
                rows = predict(served.pair, source, output, transform=head.transform, **keywords)
                messages.append(f"Added predictions to {len(rows):,} row(s).")
        finally:
            source.unlink(missing_ok=True)
            if not downloads.offers(output):  # The tab was closed in the meantime.
                shutil.rmtree(output.parent, ignore_errors=True)

        # The visitor knows the file by its name, and not by its temporary folder.
        messages = [message.replace(f"{source.parent}{os.sep}", "") for message in messages]
        result = gr.File(str(output), visible=True) if output.exists() else gr.File(None, visible=False)
        return {upload: None, download: result, notes: notes_box(messages)}

    def delete_predictions(request: gr.Request) -> None:
        downloads.delete(str(request.session_hash))

    # With a limit, an upload could wait in Gradio's queue, and stay on disk if its tab was closed there.
    upload.upload(add_predictions, [upload, *options.values()], [upload, download, notes], concurrency_limit=None)
    page.unload(delete_predictions)


def _option_titles(head: Head) -> dict[str, str]:
    """Name the keywords of `predict` that a visitor may need for a file with unusual columns."""
    titles = {"text_column": "Column of the text"}
    if "text_pair" in head.roles or head.transform is None:
        titles["text_pair_column"] = "Column of the second text"
    if "question" in head.roles or head.has_choices:
        titles["question_column"] = "Column of the question"
    if head.has_choices:
        titles["choice_columns"] = "Columns of the choices, with commas between them"
    titles["sheet"] = "Sheet of an Excel file"
    titles["output_prefix"] = "Prefix for the new columns"
    return titles
