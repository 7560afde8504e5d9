"""Serves a script's page on the loopback interface, and rebuilds it when the script is saved."""

from __future__ import annotations

import glob
import os
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from .._tools import identity
from . import page

_HOST, _POLL_SECONDS = "127.0.0.1", 0.2
_RELOAD = """<script>setInterval(() => fetch("/build").then(answer => answer.text())
  .then(build => build === "%s" || location.reload(), () => {}), 400)</script>"""


class _Server(ThreadingHTTPServer):
    latest = "", ""  # a name for the build, and its page


class _Handler(BaseHTTPRequestHandler):
    server: _Server

    def do_GET(self) -> None:
        build, text = self.server.latest
        # A web site whose name resolves to this machine must not get the user's source.
        if self.headers.get("Host", "").partition(":")[0] not in (_HOST, "localhost"):
            self.send_error(403)
        elif self.path not in ("/", "/build"):
            self.send_error(404)
        else:
            body = (text + _RELOAD % build if self.path == "/" else build).encode()
            self.send_response(200)
            self.send_header("Content-Type", "text/html; charset=utf-8")
            self.send_header("Content-Length", str(len(body)))
            self.send_header("Cache-Control", "no-store")
            self.end_headers()
            self.wfile.write(body)

    def log_message(self, format: str, *args: object) -> None:
        """The page asks for the build all the time."""


def _stamps(script: str) -> list[object]:
    """Of the script, and of the modules beside it."""
    beside = glob.glob(os.path.join(glob.escape(os.path.dirname(os.path.abspath(script))), "*.py"))
    return [identity(path) for path in (script, *sorted(beside))]


def _build(script: str, command: Callable[[str], list[str]], output: str | None) -> str:
    with tempfile.TemporaryDirectory() as folder:
        path = os.path.join(folder, "page.html")
        done = subprocess.run(command(path), capture_output=True, text=True, errors="replace")
        sys.stderr.write(done.stderr)
        if done.returncode or not os.path.exists(path):
            return page.render(os.path.basename(script), [], [done.stderr[-4000:] or "The script gave no page."])
        text = Path(path).read_text("utf-8")
    if output:
        page.write(output, text)
    return text


def serve(script: str, port: int, command: Callable[[str], list[str]], output: str | None) -> int:
    os.stat(script)
    if not 0 <= port < 65536:
        raise ValueError(f"there is no port {port}")
    with _Server((_HOST, port), _Handler) as server:
        server.latest = "first", page.render(os.path.basename(script), [], ["Compiling…"])
        threading.Thread(target=server.serve_forever, daemon=True).start()
        print(f"http://{_HOST}:{server.server_port}/ follows {script}; Ctrl-C ends it", flush=True)
        built = None
        try:
            while True:
                if (stamps := _stamps(script)) != built:
                    built, server.latest = stamps, (str(time.time_ns()), _build(script, command, output))
                time.sleep(_POLL_SECONDS)
        except KeyboardInterrupt:
            server.shutdown()
    return 0
