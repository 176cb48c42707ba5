import shutil
import threading
from types import SimpleNamespace

import huggingface_hub
import pytest
import transformers
from huggingface_hub import constants, hf_api
from huggingface_hub.utils import _http

from .server import TOKEN, Hub


@pytest.fixture
def hub(monkeypatch, tmp_path):
    """A loopback Hub, with the real client logged in to it and barred from every other host."""
    server = Hub()
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()

    # Recent releases of transformers make a client of their own on first use. That must come before the changes
    # below, or the client would keep this server's address for the later tests.
    if hasattr(transformers.utils.hub, "hf_api"):
        monkeypatch.setattr(transformers.utils.hub.hf_api(), "endpoint", server.url)
    monkeypatch.setattr(hf_api.api, "endpoint", server.url)

    cache = str(tmp_path / "cache")
    monkeypatch.setenv("HF_ENDPOINT", server.url)
    monkeypatch.setenv("HF_HUB_DISABLE_XET", "1")
    monkeypatch.setenv("HF_HUB_CACHE", cache)
    monkeypatch.setenv("HF_TOKEN", TOKEN)

    # This process's client has read its environment already.
    for name, value in {
        "ENDPOINT": server.url,
        "HUGGINGFACE_CO_URL_TEMPLATE": server.url + "/{repo_id}/resolve/{revision}/{filename}",
        "HF_HUB_DISABLE_XET": True,
        "HF_HUB_CACHE": cache,
        "HF_TOKEN_PATH": str(tmp_path / "no-token"),
    }.items():
        monkeypatch.setattr(constants, name, value)

    # The client retries without waiting.
    monkeypatch.setattr(_http, "time", SimpleNamespace(**vars(_http.time) | {"sleep": lambda seconds: None}))

    def stay_on_loopback(request):
        assert str(request.url).startswith(server.url)

    client = type(huggingface_hub.get_session())  # of httpx or httpx2, by the release
    huggingface_hub.set_client_factory(lambda: client(event_hooks={"request": [stay_on_loopback]}))
    yield server
    huggingface_hub.set_client_factory(_http.default_client_factory)
    server.shutdown()
    server.server_close()


@pytest.fixture
def run_folder(classifier, tmp_path):
    """A copy of a finished run, free to change."""
    return shutil.copytree(classifier, tmp_path / "run")
