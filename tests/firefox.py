"""Firefox, driven through Marionette, its own remote control. Playwright drives only its own build of Firefox."""

import json
import socket
import subprocess
import time
from contextlib import contextmanager

import needs

PATIENCE = 120  # seconds; it only ends a test that would otherwise hang
PREFERENCES = {"marionette.port": 0, "fission.autostart": False, "dom.ipc.processPrelaunch.enabled": False}


@contextmanager
def firefox(profile):
    """A page of a headless Firefox, whose profile is this new folder."""
    command = [needs.program("firefox-esr"), "--headless", "--marionette", "--no-remote", "--profile", profile]
    profile.mkdir()
    lines = [f"user_pref({json.dumps(name)}, {json.dumps(value)});\n" for name, value in PREFERENCES.items()]
    (profile / "user.js").write_text("".join(lines))
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        try:
            announced = profile / "MarionetteActivePort"
            port = _eventually(lambda: announced.exists() and announced.read_text(), bool)
            with socket.create_connection(("127.0.0.1", int(port)), PATIENCE) as link, link.makefile("rwb") as stream:
                yield Page(stream)
        finally:
            process.kill()


class Page:
    def __init__(self, stream):
        self._stream = stream
        self._receive()  # its greeting
        self.call("NewSession")
        self.call("SetWindowRect", width=1280, height=1000)

    def call(self, command, **parameters):
        message = json.dumps([0, 1, f"WebDriver:{command}", parameters]).encode()
        self._stream.write(b"%d:%s" % (len(message), message))
        self._stream.flush()
        _, _, error, answer = self._receive()
        assert error is None, error["message"]
        return answer and answer.get("value")

    def goto(self, url):
        self.call("Navigate", url=url)

    def evaluate(self, expression, *arguments):
        return self.call("ExecuteScript", script=f"return {expression}", args=arguments)

    def click(self, selector):
        (reference,) = self.call("FindElement", using="css selector", value=selector).values()
        self.call("ElementClick", id=reference)

    def press(self, selector, *points):
        """A click at one point, or a drag through several. Each is a share of the element's width and height."""
        self.evaluate("document.querySelector(arguments[0]).scrollIntoView({block: 'center'})", selector)
        box = self.evaluate("document.querySelector(arguments[0]).getBoundingClientRect()", selector)
        first, *rest = (
            {"type": "pointerMove", "x": int(box["x"] + x * box["width"]), "y": int(box["y"] + y * box["height"])}
            for x, y in points
        )
        actions = [first, {"type": "pointerDown", "button": 0}, *rest, {"type": "pointerUp", "button": 0}]
        self.call("PerformActions", actions=[{"type": "pointer", "id": "mouse", "actions": actions}])

    def expect(self, selector, *texts):
        """Wait until the elements are as many as the texts, and each contains its own."""
        script = "[...document.querySelectorAll(arguments[0])].map((node) => node.textContent)"

        def match(found):
            return len(found) == len(texts) and all(map(str.__contains__, found, texts))

        _eventually(lambda: self.evaluate(script, selector), match)

    def _receive(self):
        length = b""
        while not length.endswith(b":"):
            byte = self._stream.read(1)
            assert byte, "Firefox has closed the connection"
            length += byte
        return json.loads(self._stream.read(int(length[:-1])))


def _eventually(read, is_right):
    deadline = time.monotonic() + PATIENCE
    while not is_right(value := read()):
        assert time.monotonic() < deadline, value
        time.sleep(0.1)
    return value
