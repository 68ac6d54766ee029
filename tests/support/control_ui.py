"""Ways to visit the Control UI: in a real browser, or with bare requests."""

import re
import shutil
from contextlib import asynccontextmanager

import httpx
import pytest
from playwright.async_api import async_playwright, expect

_NOTHING_BUT_LOOPBACK = (
    "--disable-background-networking",
    "--disable-component-update",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
)
expect.set_options(timeout=30_000)


async def new_link(home, *options):
    return (await home.cli("ui", "--json", *options)).json["url"]


@asynccontextmanager
async def browser_page(**options):
    """Fails if a script threw, or the content security policy had to stop something."""
    if not (chromium := shutil.which("chromium")):
        pytest.skip("needs chromium on PATH")
    async with async_playwright() as playwright:
        browser = await playwright.chromium.launch(executable_path=chromium, args=_NOTHING_BUT_LOOPBACK)
        page, complaints = await browser.new_page(**options), []
        page.on("pageerror", lambda error: complaints.append(str(error)))
        page.on("console", lambda line: "Content Security" in line.text and complaints.append(line.text))
        try:
            yield page
        finally:
            await browser.close()
        assert complaints == []


async def open_live(page, url):
    """Marks the document, so that `was_never_reloaded` can tell."""
    await page.goto(url)
    await expect(page.locator("#connection")).to_have_text("Live")
    await page.evaluate("window.isTheSameDocument = true")


async def was_never_reloaded(page):
    return await page.evaluate("window.isTheSameDocument === true")


class UiClient(httpx.AsyncClient):
    """Keeps cookies, runs no script, and posts as a page of the service would."""

    def __init__(self, home):
        super().__init__(base_url=home.url, headers={"Origin": home.url}, timeout=60)
        self._home = home

    async def redeem(self, link, **options):
        return await self.post("/ui/sign-in", data=dict(httpx.URL(link).params), **options)

    async def sign_in(self):
        await self.redeem(await new_link(self._home))
        self.csrf = re.search(r'name="csrf" value="(\w+)"', await self.read("/ui/tasks"))[1]

    async def read(self, path, **params):
        answer = await self.get(path, params=params or None)
        assert answer.status_code == 200, answer.text
        return answer.text

    async def press(self, path, **options):
        return await self.post(path, data={"csrf": self.csrf}, **options)

    async def confirm(self, location, **data):
        url = httpx.URL(location)
        return await self.post(url.path, data={"csrf": self.csrf, **url.params, **data})
