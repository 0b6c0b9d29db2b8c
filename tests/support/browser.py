"""Headless Firefox, a page in it, and a network between it and the service that can fail."""

import asyncio
import os
from contextlib import asynccontextmanager, contextmanager, suppress

from selenium import webdriver
from selenium.common import WebDriverException
from selenium.webdriver import Keys
from selenium.webdriver.support.ui import Select

from support.harness import TOOLS, eventually

HOSTILE = '<img src=x onerror="document.title=1">'
FIREFOX = TOOLS / "firefox"
# Runs before a page's own scripts. Firefox gives no access to its console's log.
NOTE_COMPLAINTS = """() => {
  const note = (what) => window.complaints.push(String(what));
  window.complaints = [];
  addEventListener("error", (event) => note(event.message));
  addEventListener("unhandledrejection", (event) => note(event.reason));
  addEventListener("securitypolicyviolation", (event) => note(event.violatedDirective));
  for (const level of ["debug", "log", "info", "warn", "error"]) console[level] = note;
}"""
# So does this. `skipTime` moves the page's clocks on, and fires the time-outs that are then due.
SKIPPABLE_TIME = """() => {
  const [set, clear, now] = [setTimeout, clearTimeout, performance.now.bind(performance)];
  const [waiting, dateNow] = [new Map(), Date.now];
  let skipped = 0;
  performance.now = () => now() + skipped;
  Date.now = () => dateNow() + skipped;
  window.clearTimeout = (id) => (waiting.delete(id), clear(id));
  window.setTimeout = (work, wait = 0, ...values) => {
    const fire = () => waiting.has(id) && (clearTimeout(id), work(...values));
    const id = set(fire, wait);
    waiting.set(id, { fire, due: performance.now() + wait });
    return id;
  };
  window.skipTime = (milliseconds) => {
    skipped += milliseconds;
    const due = [...waiting.values()].filter(({ due }) => due <= performance.now());
    for (const { fire } of due.sort((a, b) => a.due - b.due)) fire();
  };
}"""


@contextmanager
def running_firefox():
    options = webdriver.FirefoxOptions()
    options.binary_location = str(FIREFOX / "bin/FirefoxApp/firefox")
    options.add_argument("-headless")
    options.enable_bidi, options.unhandled_prompt_behavior = True, "ignore"
    # Without names it reaches none of its maker's services.
    options.set_preference("network.dns.disabled", True)
    # One process for all pages, and no spare ones.
    options.set_preference("fission.autostart", False)
    options.set_preference("dom.ipc.processCount", 1)
    options.set_preference("dom.ipc.processPrelaunch.enabled", False)
    # Drawing is most of what a test costs.
    options.set_preference("ui.prefersReducedMotion", 1)
    options.set_preference("layout.frame_rate", 10)
    libraries = {"LD_LIBRARY_PATH": str(FIREFOX / "lib")}
    driver = webdriver.FirefoxService(str(FIREFOX / "bin/geckodriver"), env=os.environ | libraries)
    with webdriver.Firefox(options, driver) as browser:
        browser.script.pin(NOTE_COMPLAINTS)
        browser.script.pin(SKIPPABLE_TIME)
        yield browser


class Network:
    """A TCP proxy in front of the service. A fault is for the requests that hold `text`."""

    def __init__(self, port):
        self.service_port = port
        # The first line of each request so far, and the latest request of each open connection.
        self.requests, self.connections = [], {}
        self._cut = self._silenced = None
        self._mended = asyncio.Event()

    @contextmanager
    def cut(self, text=""):
        """Connections are closed, as by a server that has died."""
        self._cut = text.encode()
        for writer, request in list(self.connections.items()):
            if self._cut in request:
                writer.transport.abort()
        try:
            yield
        finally:
            self._cut = None

    @contextmanager
    def silent(self, text=""):
        """Requests arrive, and their replies are held back until the end of the block."""
        self._silenced, self._mended = text.encode(), asyncio.Event()
        try:
            yield
        finally:
            self._silenced = None
            self._mended.set()

    async def serve(self, from_browser, to_browser):
        self.connections[to_browser] = b""

        async def pass_requests():
            while data := await from_browser.read(1 << 16):
                if data.startswith((b"GET ", b"POST ")):
                    self.connections[to_browser] = b""
                    self.requests.append(data.partition(b"\r")[0].decode())
                self.connections[to_browser] += data
                if self._cut is not None and self._cut in self.connections[to_browser]:
                    return
                to_service.write(data)

        async def pass_replies():
            while data := await from_service.read(1 << 16):
                if self._silenced is not None and self._silenced in self.connections[to_browser]:
                    await self._mended.wait()
                to_browser.write(data)

        with suppress(OSError):
            from_service, to_service = await asyncio.open_connection("127.0.0.1", self.service_port)
            both = [asyncio.create_task(work()) for work in (pass_requests, pass_replies)]
            await asyncio.wait(both, return_when=asyncio.FIRST_COMPLETED)
            for task in both:
                task.cancel()
            await asyncio.gather(*both, return_exceptions=True)
            to_service.close()
        to_browser.close()
        del self.connections[to_browser]


class Page:
    """The service runs on this loop, so the browser is driven from a thread."""

    def __init__(self, browser, port, network):
        self.browser, self.origin, self.network = browser, f"http://127.0.0.1:{port}", network

    async def open(self, path, width=1200):
        await self.resize(width)
        await asyncio.to_thread(self.browser.get, self.origin + path)

    def resize(self, width, height=800):
        def resize():
            tab, size = self.browser.current_window_handle, {"width": width, "height": height}
            self.browser.browsing_context.set_viewport(context=tab, viewport=size)

        self.width = width
        return asyncio.to_thread(resize)

    def act(self, selector, action):
        return asyncio.to_thread(
            lambda: action(self.browser.find_element("css selector", selector))
        )

    def click(self, selector):
        return self.act(selector, lambda found: found.click())

    def press(self, selector, *keys):
        return self.act(selector, lambda found: found.send_keys(*keys, Keys.ENTER))

    async def enter(self, selector, text):
        """In place of what the field holds."""
        await self.act(selector, lambda found: found.clear())
        await self.press(selector, text)

    def choose(self, selector, value):
        return self.act(selector, lambda found: Select(found).select_by_value(value))

    def run(self, script, *arguments):
        return asyncio.to_thread(self.browser.execute_script, f"return {script}", *arguments)

    def skip(self, seconds):
        """Lets time pass for the page. It fires each `setTimeout` once, and no `setInterval`."""
        return self.run(f"skipTime({1000 * seconds})")

    def texts(self, selector):
        """Of each match that is on show."""
        shown = "[...document.querySelectorAll(arguments[0])].filter((e) => e.checkVisibility())"
        text = "(e) => (e.matches('select') ? e.textContent : e.innerText)"
        return self.run(f"{shown}.map({text})", selector)

    async def shows(self, selector, *texts, without=()):
        """Waits until the first match that is on show has all these texts."""
        shown = []

        async def is_there():
            # A page that is being left gives an error, or nothing.
            with suppress(WebDriverException):
                shown[:] = (await self.texts(selector) or [])[:1]
            is_rid = not any(text in one for one in shown for text in without)
            return shown and is_rid and all(text in shown[0] for text in texts)

        try:
            await eventually(is_there)
        except AssertionError:
            raise AssertionError(f"{selector} shows {shown}: wanted {texts} {without=}") from None

    async def hides(self, selector):
        async def is_gone():
            return not await self.texts(selector)

        await eventually(is_gone)

    def is_in_view(self, selector):
        box = "document.querySelector(arguments[0]).getBoundingClientRect()"
        is_within = "(({top, bottom}) => 0 <= top && top < bottom && bottom <= innerHeight)"
        return self.run(f"{is_within}({box})", selector)

    async def photograph(self, file, scheme="light", whole=True):
        await self.run("document.documentElement.style.colorScheme = arguments[0]", scheme)
        take = self.browser.save_full_page_screenshot if whole else self.browser.save_screenshot
        assert await asyncio.to_thread(take, str(file))

    async def agree(self, selector):
        await self.act(selector, lambda found: found.click())
        await asyncio.to_thread(lambda: self.browser.switch_to.alert.accept())

    async def check_sound(self):
        assert await self.run("document.images.length") == 0
        assert await self.run("innerWidth") == self.width
        assert await self.run("document.documentElement.scrollWidth") <= self.width
        asked = await self.run(
            "performance.getEntries().map((one) => one.name).filter((name) => name.includes('://'))"
        )
        assert all(
            url.startswith(self.origin) and "rb_" not in url.partition("#")[0] for url in asked
        )
        assert await self.run("complaints") == []


@asynccontextmanager
async def visiting(browser, site):
    """Each visit has a port, and so a storage, of its own."""
    network = Network(site.http_port)
    async with await asyncio.start_server(network.serve, "127.0.0.1", 0) as proxy:
        try:
            yield Page(browser, proxy.sockets[0].getsockname()[1], network)
        finally:
            await asyncio.to_thread(browser.get, "about:blank")
            proxy.close()
            proxy.abort_clients()
