"""The tab that takes a spreadsheet, and gives it back with a fine-tuned model's predictions."""

import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import gradio as gr

from ..data.columns import OPTION_OF_ROLE
from ..inference.file_names import predictions_file
from ..inference.head import Head
from ..inference.prediction import predict
from .background import Jobs, Report
from .components import notes_box
from .served_model import ServedModel, gathering_messages
from .table_preview import Preview, list_sheets
from .visitor_files import VisitorFiles

Updates = dict[Any, Any]

_TITLE_OF_ROLE = {
    "text": "Column of the text",
    "text_pair": "Column of the second text",
    "question": "Column of the question",
    "choices": "Columns of the choices",
}


class SpreadsheetTab:
    """Adds itself to the page that is being built. A table that leaves no doubt gets its predictions at once."""

    def __init__(
        self, served: ServedModel, head: Head, uploads: VisitorFiles, downloads: VisitorFiles, page: gr.Blocks
    ) -> None:
        self.served = served
        self.head = head
        self.uploads = uploads
        self.downloads = downloads
        self.jobs = Jobs()

        with gr.Tab("Spreadsheet"):
            upload = gr.File(label="A CSV, TSV, Excel, JSON or Parquet file")
            self.preview = gr.Dataframe(label="The first rows", datatype="str", interactive=False, visible=False)
            with gr.Row():
                self.sheet = gr.Dropdown(label="Sheet", interactive=True, visible=False)
                self.lists = {
                    role: gr.Dropdown(
                        label=_TITLE_OF_ROLE[role], multiselect=role == "choices", interactive=True, visible=False
                    )
                    for role in _roles_of(head)
                }
            self.button = gr.Button("Add predictions", variant="primary", visible=False)
            self.notes = notes_box()
            self.download = gr.File(label="The file with predictions", interactive=False, visible=False)

        outputs = [self.preview, self.sheet, *self.lists.values(), self.button, self.notes, self.download]
        # With a limit, an upload could wait in Gradio's queue, and stay on disk if its tab was closed there.
        at_once: dict[str, Any] = {"trigger_mode": "multiple", "concurrency_limit": None, "show_progress": "hidden"}
        upload.upload(self._take_upload, upload, outputs, **at_once)
        self.sheet.input(self._take_sheet, self.sheet, outputs, **at_once)
        self.button.click(self._add_predictions, [self.sheet, *self.lists.values()], outputs, **at_once)
        page.unload(self._stop)

    def _take_upload(self, request: gr.Request, uploaded: str) -> Iterator[Updates]:
        session = str(request.session_hash)
        self.jobs.stop(session)
        with self.uploads.replacing(session, Path(uploaded).name) as source:
            shutil.move(uploaded, source)

        sheets: list[str] = []
        preview = None
        with gathering_messages() as messages:
            sheets = list_sheets(source)
            preview = Preview.of(source, sheets[0] if sheets else None, self.head)
        sheet = sheets[0] if sheets else None
        if preview and len(sheets) > 1:
            messages.append("Pick the sheet and the column, and then add the predictions.")
        sheet_list = gr.Dropdown(choices=sheets, value=sheet, visible=len(sheets) > 1)
        yield self._show(preview, messages) | {self.sheet: sheet_list}
        if preview and preview.roles and len(sheets) <= 1:
            yield from self._add_predictions(request, sheet, *(None for _ in self.lists))

    def _take_sheet(self, request: gr.Request, sheet: str) -> Updates:
        preview = None
        with gathering_messages() as messages:
            preview = Preview.of(self._source(request), sheet, self.head)
        return self._show(preview, messages)

    def _show(self, preview: Preview | None, messages: list[str]) -> Updates:
        """Show a table's first rows and the lists of its columns, or hide them if it could not be read."""
        if preview is None:
            hidden = [self.preview, self.button, *self.lists.values()]
            return {component: gr.update(visible=False) for component in hidden} | {self.notes: notes_box(messages)}
        if not preview.roles and not messages:
            messages = ["Pick the column that the model should read, and then add the predictions."]
        updates: Updates = {
            self.preview: gr.Dataframe({"headers": preview.columns, "data": preview.rows}, visible=True),
            self.button: gr.Button(visible=True),
            self.notes: notes_box(messages),
        }
        for role, component in self.lists.items():
            found = preview.roles.get(role, [])
            choices: list[Any] = list(preview.columns)
            value: Any = found if role == "choices" else next(iter(found), None)
            if role != "choices" and len(found) > 1:  # A title is read with its text, unless one column is picked.
                value = ""
                choices.insert(0, (" and ".join(found), value))
            updates[component] = gr.Dropdown(choices=choices, value=value, visible=True)
        return updates

    def _add_predictions(self, request: gr.Request, sheet: str | None, *columns: Any) -> Iterator[Updates]:
        session = str(request.session_hash)
        picked = {OPTION_OF_ROLE[role]: names for role, names in zip(self.lists, columns, strict=True) if names}

        def add(report: Report) -> None:
            def show_rows(done: int, total: int) -> None:
                report(([f"{done:,} of {total:,} rows are done."], None))

            with self.served.answering() as messages:
                source = self._source(request)
                options = {"sheet": sheet, "output_prefix": Preview.of(source, sheet, self.head).free_prefix, **picked}
                with self.downloads.replacing(session, predictions_file(source).name) as output:
                    rows = predict(
                        self.served.pair, source, output, transform=self.head.transform, on_rows=show_rows, **options
                    )
                messages.append(f"Added predictions to {len(rows):,} row(s).")
            report((messages, self.downloads.latest(session)))

        for messages, file in self.jobs.run(session, add):
            download = {self.download: gr.File(str(file), visible=True)} if file else {}
            yield download | {self.notes: notes_box(messages)}

    def _source(self, request: gr.Request) -> Path:
        source = self.uploads.latest(str(request.session_hash))
        if source is None:
            raise ValueError("The file is no longer here. Reload the page, and upload it again.")
        return source

    def _stop(self, request: gr.Request) -> None:
        self.jobs.stop(str(request.session_hash))


def _roles_of(head: Head) -> list[str]:
    if head.has_choices:
        return ["text", "question", "choices"]
    return ["text", "text_pair"] if head.transform is None else head.roles
