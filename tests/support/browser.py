"""Headless Chromium, driven through its DevTools pipe."""

import json
import os
import shutil
import subprocess
from pathlib import Path

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")


class Browser:
    def __init__(self, profile):
        their_input, commands = os.pipe()
        self.replies, their_output = os.pipe()
        flags = ["--headless", "--no-sandbox", "--disable-gpu", "--disable-dev-shm-usage", "--no-first-run"]
        offline = ["--disable-background-networking", "--host-resolver-rules=MAP * ~NOTFOUND"]
        # Chromium takes commands on descriptor 3, and replies on 4.
        words = [CHROMIUM, *flags, *offline, "--remote-debugging-pipe", f"--user-data-dir={profile}"]
        self.process = subprocess.Popen(
            ["sh", "-c", 'exec "$@" 3<&0 4>&1 </dev/null >/dev/null 2>&1', "sh", *words],
            stdin=their_input,
            stdout=their_output,
        )
        os.close(their_input)
        os.close(their_output)
        self.commands, self.unread, self.events, self.session = commands, b"", [], {}
        target = self.call("Target.createTarget", url="about:blank")
        self.session = self.call("Target.attachToTarget", flatten=True, **target)
        for domain in "Page", "Runtime", "Network", "Log":
            self.call(f"{domain}.enable")

    def receive(self):
        while b"\0" not in self.unread:
            more = os.read(self.replies, 1 << 20)
            assert more, "Chromium has ended"
            self.unread += more
        text, self.unread = self.unread.split(b"\0", 1)
        message = json.loads(text)
        if "method" in message:
            self.events.append(message)
        return message

    def call(self, method, **params):
        os.write(
            self.commands,
            json.dumps({"id": 1, "method": method, "params": params, **self.session}).encode() + b"\0",
        )
        while "id" not in (reply := self.receive()):
            pass
        assert "error" not in reply, reply
        return reply["result"]

    def seen(self, *methods):
        return [event["params"] for event in self.events if event["method"] in methods]

    def open(self, path, width=1200, height=800):
        self.call(
            "Emulation.setDeviceMetricsOverride",
            width=width,
            height=height,
            deviceScaleFactor=1,
            mobile=False,
        )
        self.events = []
        self.call("Page.navigate", url=Path(path).resolve().as_uri())
        while not self.seen("Page.loadEventFired"):
            self.receive()

    def evaluate(self, expression):
        """After the next frame, so that the page has handled what came before."""
        later = (
            f"new Promise((done) => requestAnimationFrame(() => setTimeout(done))).then(() => {expression})"
        )
        reply = self.call("Runtime.evaluate", expression=later, awaitPromise=True, returnByValue=True)
        assert "exceptionDetails" not in reply, reply
        return reply["result"].get("value")

    def texts(self, selector):
        return self.evaluate(f"[...document.querySelectorAll({selector!r})].map((one) => one.textContent)")

    def click(self, selector, index=0):
        self.evaluate(f"document.querySelectorAll({selector!r})[{index}].click()")

    def type(self, selector, text):
        self.evaluate(f"(document.querySelector({selector!r}).focus(), document.activeElement.select())")
        self.call("Input.insertText", text=text)

    def requests(self):
        return [params["request"]["url"] for params in self.seen("Network.requestWillBeSent")]

    def complaints(self):
        return self.seen("Runtime.exceptionThrown", "Log.entryAdded")

    def close(self):
        os.close(self.commands)
        self.process.wait(timeout=60)
        os.close(self.replies)
