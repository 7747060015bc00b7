"""Serve the page to this machine alone."""

import errno
import re
import socket
from typing import Any

from flask import abort, request
from werkzeug.serving import BaseWSGIServer, WSGIRequestHandler, make_server

from gumbelmax.lab.app import create_app

HOST, USUAL_PORT = "127.0.0.1", 8050
MAX_REQUEST_BYTES = 2**20

# Dash starts from an inline script, and Plotly styles its charts inline.
_POLICY = "default-src 'self' 'unsafe-inline' data:; frame-ancestors 'none'; form-action 'none'"


class _QuietHandler(WSGIRequestHandler):
    def log_request(self, *arguments: Any, **options: Any) -> None:
        pass


def _require_local_host() -> None:
    """A website could otherwise reach the lab by pointing its own name at loopback."""
    if not re.fullmatch(r"(127\.0\.0\.1|localhost)(:\d+)?", request.headers.get("Host", ""), re.IGNORECASE):
        abort(400, "The lab answers only to the names 127.0.0.1 and localhost.")


def _confined(response: Any) -> Any:
    response.headers["Content-Security-Policy"] = _POLICY
    return response


def _listen(port: int | None) -> socket.socket:
    try:
        return socket.create_server((HOST, USUAL_PORT if port is None else port))
    except OSError as error:
        if port is None:
            return _listen(0)
        reason = "is in use" if error.errno == errno.EADDRINUSE else f"cannot be opened ({error.strerror})"
        raise OSError(f"port {port} {reason}; choose another with --port, or leave it out to get a free one") from None


def open_server(port: int | None = None) -> BaseWSGIServer:
    """Listen on `port`, or without one on 8050 or any that is free. The caller runs `serve_forever`."""
    with _listen(port) as listener:
        site = create_app().server
        site.config.update(DEBUG=False, MAX_CONTENT_LENGTH=MAX_REQUEST_BYTES)
        site.before_request(_require_local_host)
        site.after_request(_confined)
        port = listener.getsockname()[1]
        return make_server(HOST, port, site, threaded=True, request_handler=_QuietHandler, fd=listener.fileno())
