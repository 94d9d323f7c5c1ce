"""Headless Chromium and Firefox, behind the few commands that the page's tests need."""

import asyncio
import base64
import json
import os
import re
import shutil
import subprocess
from contextlib import contextmanager

import aiohttp
from playwright.sync_api import sync_playwright

HEIGHT = 800


def installed(*names):
    return next(filter(None, map(shutil.which, names)), None)


class Chromium:
    program = installed("chromium", "chromium-browser", "google-chrome")

    @classmethod
    @contextmanager
    def started(cls, home):
        with sync_playwright() as playwright:
            yield cls(playwright.chromium.launch(executable_path=cls.program).new_context(offline=True).new_page())

    def __init__(self, page):
        self.page, self.complaints = page, []
        for event in ("console", "pageerror", "dialog"):
            page.on(event, lambda found: self.complaints.append(str(found)))
        page.on("request", self._requested)

    def _requested(self, request):
        if not (request.is_navigation_request() or request.url.startswith("data:")):
            self.complaints.append(request.url)

    def open(self, url, width):
        self.page.set_viewport_size({"width": width, "height": HEIGHT})
        self.page.goto("about:blank")
        self.page.goto(url)

    def evaluate(self, expression):
        return self.page.evaluate(expression)

    def tab_back(self):
        self.page.keyboard.press("Shift+Tab")

    def pdf(self):
        return self.page.pdf()


class Firefox:
    """Through WebDriver BiDi, since Playwright drives only its own build of Firefox."""

    program = installed("firefox-esr", "firefox")

    @classmethod
    @contextmanager
    def started(cls, home):
        (home / "user.js").write_text('user_pref("network.dns.disabled", true);\n')
        command = [cls.program, "--headless", "--offline", "--profile", home, "--remote-debugging-port", "0"]
        environment = os.environ | {"HOME": str(home)}
        with (
            (home / "log").open("w") as log,
            subprocess.Popen(command, env=environment, stdout=log, stderr=log) as process,
            asyncio.Runner() as runner,
        ):
            try:
                session, socket = runner.run(asyncio.wait_for(cls._connect(home / "log"), 120))
                yield cls(runner, socket)
                runner.run(session.close())
            finally:
                process.terminate()

    @staticmethod
    async def _connect(log):
        while not (address := re.search(r"listening on (ws://\S+)\n", log.read_text())):
            await asyncio.sleep(0.1)
        session = aiohttp.ClientSession()
        return session, await session.ws_connect(f"{address[1]}/session", max_msg_size=0)

    def __init__(self, runner, socket):
        self.runner, self.socket, self.complaints = runner, socket, []
        self._send("session.new", capabilities={})
        self.context = self._send("browsingContext.create", type="tab")["context"]
        self._send("session.subscribe", events=["log.entryAdded", "browsingContext.userPromptOpened"])

    def _send(self, method, **params):
        self.runner.run(self.socket.send_json({"id": 1, "method": method, "params": params}))
        while (message := self.runner.run(self.socket.receive_json(timeout=120)))["type"] == "event":
            self.complaints.append(message["params"])
        assert message["type"] == "success", message
        return message["result"]

    def open(self, url, width):
        self._send("browsingContext.setViewport", context=self.context, viewport={"width": width, "height": HEIGHT})
        for address in ("about:blank", url):
            self._send("browsingContext.navigate", context=self.context, url=address, wait="complete")

    def evaluate(self, expression):
        expression = f"Promise.resolve({expression}).then((value) => JSON.stringify(value ?? null))"
        done = self._send("script.evaluate", expression=expression, target={"context": self.context}, awaitPromise=True)
        assert done["type"] == "success", done["exceptionDetails"]["text"]
        return json.loads(done["result"]["value"])

    def tab_back(self):
        shift, tab = "\ue008", "\ue004"
        strokes = [("keyDown", shift), ("keyDown", tab), ("keyUp", tab), ("keyUp", shift)]
        keys = {"type": "key", "id": "keys", "actions": [{"type": kind, "value": key} for kind, key in strokes]}
        self._send("input.performActions", context=self.context, actions=[keys])

    def pdf(self):
        return base64.b64decode(self._send("browsingContext.print", context=self.context)["data"])
