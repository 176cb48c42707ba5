"""Turns the errors of a failed upload into a sentence with the cause and the way out."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

from huggingface_hub.errors import HfHubHTTPError

# Xet, which carries large files, gives the HTTP status only in its message.
_XET_STATUS = re.compile(r"HTTP status (?:client|server) error \((\d{3})")

_ADVICE = {
    401: "The Hub did not accept your login. Run `hf auth login`.",
    403: "Your login has no permission to write to {repo_id}. Use a token with write access, or --create_pr.",
    404: "The Hub has no {repo_id} at that revision, or none that your login may see.",
    429: "The Hub's rate limit was reached. Wait a few minutes.",
}


@contextmanager
def explaining_hub_errors(repo_id: str) -> Iterator[None]:
    """Raise an `OSError` with advice in place of a refusal or a lost connection."""
    try:
        yield
    except Exception as error:
        reason = _explain(_unwrap(error), repo_id)
        if reason is None:
            raise
        advice = "The upload is one commit, so it is safe to run the same command again."
        raise OSError(f"{reason} {advice}") from error


def _unwrap(error: Exception) -> BaseException:
    """Return the error that says what happened. huggingface_hub wraps it when a large file fails."""
    cause = error.__cause__
    if cause is not None and (isinstance(error, RuntimeError) or isinstance(cause, HfHubHTTPError)):
        return cause
    return error


def _explain(error: BaseException, repo_id: str) -> str | None:
    if isinstance(error, HfHubHTTPError):
        return _explain_status(error.response.status_code, error.server_message, repo_id)
    if xet_status := _XET_STATUS.search(str(error)):
        return _explain_status(int(xet_status[1]), None, repo_id)
    # The HTTP client is httpx or httpx2, depending on the release of huggingface_hub.
    if isinstance(error, ConnectionError) or type(error).__module__.startswith("httpx"):
        return f"The connection to the Hub failed ({error})."
    return None


def _explain_status(status: int, server_message: str | None, repo_id: str) -> str:
    if status in _ADVICE:
        return _ADVICE[status].format(repo_id=repo_id)
    if server_message:
        return f"The Hub answered {status}: {server_message}."
    return f"The Hub answered {status}."
