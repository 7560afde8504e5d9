"""Drives headless Chromium through its DevTools pipe, with real mouse and key events."""

import base64
import json
import os
import select
import shutil
import signal
import subprocess
import time

CHROMIUM = shutil.which("chromium-headless-shell") or shutil.which("chromium")
PATIENCE = 30
KEY_CODES = {"Enter": 13, "Escape": 27, "ArrowLeft": 37, "ArrowUp": 38, "ArrowRight": 39, "ArrowDown": 40}
# No name resolves, so the browser reaches nothing but the tests' own server.
FLAGS = [
    "--headless",
    "--no-sandbox",
    "--disable-gpu",
    "--disable-dev-shm-usage",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-features=IsolateSandboxedIframes",
    "--no-first-run",
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    "--remote-debugging-pipe",
]


class Browser:
    def __init__(self, profile):
        command = ["sh", "-c", 'exec "$@" 3<&0 4>&1 </dev/null >/dev/null', "sh", CHROMIUM, *FLAGS]
        self.process = subprocess.Popen(
            [*command, f"--user-data-dir={profile}"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )
        self.count, self.received, self.session, self.errors, self.requests = 0, b"", {}, [], []
        target = self.call("Target.createTarget", url="about:blank")
        self.session = self.call("Target.attachToTarget", flatten=True, **target)
        for domain in ("Runtime", "Network", "Page"):
            self.call(f"{domain}.enable")
        self.call("Emulation.setFocusEmulationEnabled", enabled=True)

    def close(self):
        os.killpg(self.process.pid, signal.SIGKILL)
        self.process.communicate()

    def _message(self):
        while b"\0" not in self.received:
            assert select.select([self.process.stdout], [], [], PATIENCE)[0], "the browser does not answer"
            data = os.read(self.process.stdout.fileno(), 1 << 20)
            assert data, "the browser has ended"
            self.received += data
        text, _, self.received = self.received.partition(b"\0")
        return json.loads(text)

    def call(self, method, **params):
        self.count += 1
        request = {"id": self.count, "method": method, "params": params, **self.session}
        self.process.stdin.write(json.dumps(request).encode() + b"\0")
        self.process.stdin.flush()
        while (message := self._message()).get("id") != self.count:
            if message.get("method") == "Runtime.exceptionThrown":
                self.errors.append(message["params"]["exceptionDetails"])
            elif message.get("method") == "Network.requestWillBeSent":
                self.requests.append(message["params"]["request"]["url"])
        if "error" in message:
            raise RuntimeError(message["error"])
        return message["result"]

    def __call__(self, expression):
        answer = self.call("Runtime.evaluate", expression=expression, awaitPromise=True, returnByValue=True)
        assert "exceptionDetails" not in answer, answer
        return answer["result"].get("value")

    def wait_for(self, expression):
        deadline = time.monotonic() + PATIENCE
        while time.monotonic() < deadline:
            try:
                if self(f"(() => {{ try {{ return Boolean({expression}) }} catch {{}} }})()"):
                    return
            except RuntimeError:  # the page is reloading
                pass
            time.sleep(0.02)
        raise AssertionError(f"never true: {expression}; errors: {self.errors}")

    def open(self, url, width=1600, height=900, dark=False, scale=1, until="app.view"):
        self.call("Page.navigate", url="about:blank")
        size = {"width": width, "height": height, "deviceScaleFactor": scale, "mobile": False}
        self.call("Emulation.setDeviceMetricsOverride", **size)
        scheme = {"name": "prefers-color-scheme", "value": "dark" if dark else "light"}
        self.call("Emulation.setEmulatedMedia", features=[scheme])
        self.requests.clear()
        self.call("Page.navigate", url=url if isinstance(url, str) else url.as_uri())
        self.wait_for(until)

    def point(self, selector, x=0.5, y=0.5):
        """Moves the mouse to a share of the element's width and height. Of a long row, to its start."""
        box = self(f"""(() => {{
            const node = document.querySelector({json.dumps(selector)}), isRow = node.matches(".row");
            if (!isRow) node.scrollIntoView({{block: "nearest"}});
            return (isRow ? node.firstChild : node).getBoundingClientRect().toJSON() }})()""")
        place = {"x": box["x"] + x * box["width"], "y": box["y"] + y * box["height"]}
        self.call("Input.dispatchMouseEvent", type="mouseMoved", **place)
        return place

    def click(self, selector):
        place = self.point(selector)
        for kind in ("mousePressed", "mouseReleased"):
            self.call("Input.dispatchMouseEvent", type=kind, button="left", clickCount=1, **place)
        self("app.ready")

    def press(self, *keys):
        for key in keys:
            details = {"windowsVirtualKeyCode": KEY_CODES[key]} if key in KEY_CODES else {"text": key}
            self.call("Input.dispatchKeyEvent", type="keyDown", key=key, **details)
            self.call("Input.dispatchKeyEvent", type="keyUp", key=key)
            self("app.ready")

    def texts(self, selector):
        return self(f"[...document.querySelectorAll({json.dumps(selector)})].map(node => node.textContent)")

    def find(self, stage, text):
        """Selects the next line of a pane that has the text, as a user would."""
        self.click(f"[data-stage={stage}] input")
        self("document.activeElement.select()")
        self.call("Input.insertText", text=text)
        self.press("Enter", "Escape")

    def screenshot(self, path):
        path.write_bytes(base64.b64decode(self.call("Page.captureScreenshot")["data"]))
