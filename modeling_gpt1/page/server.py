"""Serves the page on the loopback address, with everything switched off by which Gradio reaches further."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import gradio as gr
from starlette.datastructures import MutableHeaders
from starlette.middleware import Middleware
from starlette.middleware.trustedhost import TrustedHostMiddleware
from starlette.responses import PlainTextResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from .components import STYLE
from .language_tabs import add_language_tabs
from .served_model import ServedModel
from .spreadsheet_tab import SpreadsheetTab
from .text_tab import add_text_tab
from .visitor_files import VisitorFiles

_HOST = "127.0.0.1"
# With this, the browser itself refuses any script, font or image from another host.
_CONTENT_POLICY = "default-src 'self' 'unsafe-inline' 'unsafe-eval' data: blob:"
_DOWNLOAD_ROUTE = "/gradio_api/file="
# Through these, Gradio would serve files from its folders, and relay those of other hosts.
_FILE_ROUTES = ("/gradio_api/file", "/gradio_api/proxy")


@contextmanager
def serving(served: ServedModel, port: int | None = None) -> Iterator[str]:
    """Serve a model's page in the background, and yield its address. Afterwards no upload is left on disk."""
    with tempfile.TemporaryDirectory(prefix="gpt1-app-") as folder, _gradio_environment(folder):
        downloads = VisitorFiles(Path(folder).resolve())
        page = _make_page(served, VisitorFiles(Path(folder).resolve()), downloads)
        try:
            yield _launch(page, port, downloads)
        finally:
            page.close(verbose=False)


def _make_page(served: ServedModel, uploads: VisitorFiles, downloads: VisitorFiles) -> gr.Blocks:
    def delete_files(request: gr.Request) -> None:
        uploads.close(str(request.session_hash))
        downloads.close(str(request.session_hash))

    with gr.Blocks(title="GPT-1", analytics_enabled=False) as page, gr.Tabs():
        if served.head:
            add_text_tab(served, served.head)
            SpreadsheetTab(served, served.head, uploads, downloads, page)
        else:
            add_language_tabs(served, downloads, page)
        page.unload(delete_files)
    return page


def _launch(page: gr.Blocks, port: int | None, downloads: VisitorFiles) -> str:
    """Start the server. Each setting is spelled out, since Gradio would otherwise read it from the environment."""
    middleware = [
        # Another site could point its own name at the loopback address, and then read the page's answers.
        Middleware(TrustedHostMiddleware, allowed_hosts=[_HOST, "localhost"]),
        Middleware(_Guard, downloads=downloads),
    ]
    try:
        _, address, _ = page.launch(
            server_name=_HOST,
            server_port=port,
            share=False,
            run_history=False,
            enable_monitoring=False,
            mcp_server=False,
            ssr_mode=False,
            num_workers=0,
            footer_links=[],
            css=STYLE,
            app_kwargs={"middleware": middleware},
            inline=False,
            quiet=True,
            prevent_thread_lock=True,
        )
    except OSError as error:
        if port is None:
            raise
        raise OSError(f"Port {port} is not free. Pass another --port.") from error
    return address.rstrip("/")


@contextmanager
def _gradio_environment(folder: str) -> Iterator[None]:
    """Set what Gradio takes from the environment alone, and put the old values back afterwards."""
    unproxied_hosts = os.environ.get("no_proxy") or os.environ.get("NO_PROXY", "")
    values = {
        "GRADIO_TEMP_DIR": folder,
        "GRADIO_ALLOWED_PATHS": "",
        "GRADIO_VIBE_MODE": "",
        "no_proxy": f"{_HOST},{unproxied_hosts}",  # Gradio starts by calling its own address.
    }
    previous = {name: os.environ[name] for name in values if name in os.environ}
    os.environ.update(values)
    try:
        yield
    finally:
        for name in values:
            del os.environ[name]
        os.environ.update(previous)


class _Guard:
    """Serves no file but the finished results, and gives each response the content policy."""

    def __init__(self, app: ASGIApp, downloads: VisitorFiles) -> None:
        self.app = app
        self.downloads = downloads

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_policy(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message)["Content-Security-Policy"] = _CONTENT_POLICY
            await send(message)

        if self._is_refused(scope.get("path", "")):
            refusal = PlainTextResponse("The page serves only its own predictions.", status_code=403)
            await refusal(scope, receive, send)
        else:
            await self.app(scope, receive, send_with_policy)

    def _is_refused(self, route: str) -> bool:
        if route.startswith(_DOWNLOAD_ROUTE):
            return not self.downloads.holds(Path(route.removeprefix(_DOWNLOAD_ROUTE)))
        return any(file_route in route for file_route in _FILE_ROUTES)
