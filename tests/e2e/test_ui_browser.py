"""The Control UI in Chromium, against the real service."""

import shutil
import socket

import pytest
from playwright.async_api import expect

from tests.fakes.waiting import until
from tests.support.control_ui import browser_page, new_link, open_live, was_never_reloaded
from tests.support.home import PEOPLE, is_gone

MARKUP = '<img src=x onerror="document.title=1"><b>bold</b>'
RELEASE = """
name: Release
steps:
  - {id: review, run: echo About to ship, approval: required}
  - {id: ship, run: 'test -e mended', when: $review.approved}
"""
PROXY = """
daemon off; pid {0}/nginx.pid; events {{}}
http {{
  access_log off; client_body_temp_path {0}; proxy_temp_path {0}; fastcgi_temp_path {0};
  uwsgi_temp_path {0}; scgi_temp_path {0};
  server {{
    listen 127.0.0.1:{1} ssl; ssl_certificate {0}/cert.pem; ssl_certificate_key {0}/key.pem;
    location / {{ proxy_pass {2}; }}
  }}
}}
"""


@pytest.fixture
async def page(home):
    async with browser_page() as page:
        home.configure(**PEOPLE)
        home.reserve_port()
        await home.serve()
        await open_live(page, await new_link(home))
        yield page
    home.check_log()


def button(page, name):
    return page.get_by_role("button", name=name, exact=True)


async def test_sign_in_watch_a_command_cancel_it_and_catch_up_after_a_restart(home, page):
    assert page.url == f"{home.url}/ui/tasks"
    script = "echo $$ > pid; echo 'step one 10%'; until [ -e go ]; do sleep 0.05; done; echo two; exec sleep 600"
    await home.spawn("run", "--label", "Train", "--", "sh", "-c", script)
    await expect(page.locator("#list-active")).to_contain_text("step one")
    (home.path / "go").touch()
    await expect(page.locator("#list-active").get_by_text("two", exact=True)).to_be_visible()
    await button(page, "Cancel Train").press("Enter")
    await expect(page.locator("#list-ended")).to_contain_text("Cancelled by the owner")
    await expect(page.get_by_role("link", name="Train")).to_be_focused()
    pid = await home.pid_in("pid")
    await until(lambda: is_gone(pid))

    assert await home.stop() == 0
    assert "graceful shutdown exceeded" not in home.log
    await expect(page.locator("#connection")).to_have_text("Reconnecting")
    await home.cli("run", "--label", "While it was down", "--", "true")
    await home.serve()
    await expect(page.locator("#list-ended")).to_contain_text("While it was down")
    await expect(page.locator("#connection")).to_have_text("Live")
    assert await was_never_reloaded(page)

    await home.cli("ui", "--sign-out-all")
    await expect(page.get_by_text("You are not signed in.")).to_be_visible()


async def test_approve_a_flow_and_retry_its_failed_step_on_a_phone(home, page):
    await page.set_viewport_size({"width": 360, "height": 640})
    (home.path / "flow.yaml").write_text(RELEASE)
    await home.cli("tasks", "flow", "run", "flow.yaml")
    await page.get_by_role("link", name="Review Release").click()
    await expect(page.get_by_label("Approval")).to_contain_text("About to ship")
    await expect(page.locator("#step-ship")).to_contain_text("pending")
    await expect(page.locator("#connection")).to_have_text("Live")
    await button(page, "Approve Release › review").click()
    await expect(page.locator("#step-review")).to_contain_text("approved by me")
    await expect(page.locator("#step-ship")).to_contain_text("failed")
    (home.path / "mended").touch()
    await button(page, "Retry Release").click()
    await expect(page.locator("#heading .badge")).to_have_text("succeeded")

    task_id = await home.create(MARKUP + "w" * 300, runId="r" * 200)
    for path in ("tasks", f"tasks/{task_id}", "sessions/agent:main:main", "flows", "cron", "health"):
        await page.goto(f"{home.url}/ui/{path}")
        assert await page.evaluate("document.documentElement.scrollWidth") == 360, path
        assert await page.locator("main :is(img, b)").count() == 0, path
    await button(page, "Sign out").click()
    await expect(page.get_by_text("You are not signed in.")).to_be_visible()


async def test_updates_leave_typing_focus_selection_and_scrolling_alone(home, page):
    await page.set_viewport_size({"width": 1000, "height": 400})
    await home.create("Unrelated")
    ids = [await home.create(f"Batch {number}") for number in range(12)]
    await page.keyboard.press("/")
    await page.keyboard.type("bat")
    await expect(page.locator(".row")).to_have_count(12)
    await home.post(f"/v1/tasks/{ids[0]}/progress", text="first words", percent=40)
    await expect(page.get_by_role("progressbar")).to_have_attribute("value", "40")
    await page.keyboard.type("ch")
    await expect(page.get_by_role("searchbox")).to_have_value("batch")
    assert page.url.endswith("?q=batch")

    await button(page, "Cancel Batch 1").focus()
    await page.get_by_text("first words").evaluate("note => getSelection().selectAllChildren(note)")
    row = page.locator(f"#task-{ids[1]}")
    before = await row.bounding_box()
    await home.create(f"Batch {MARKUP}")
    await home.post(f"/v1/tasks/{ids[0]}/progress", text="later words", percent=80)
    await expect(page.get_by_role("progressbar")).to_have_attribute("value", "80")
    await expect(page.get_by_role("link", name=MARKUP)).to_be_attached()
    await expect(button(page, "Cancel Batch 1")).to_be_focused()
    assert await page.evaluate("getSelection().toString()") == "first words"
    assert (await row.bounding_box())["y"] == pytest.approx(before["y"], abs=1)

    await open_live(page, f"{home.url}/ui/tasks/{ids[0]}")
    log = page.get_by_label("Log")
    await home.post(f"/v1/tasks/{ids[0]}/progress", output="\n".join(f"line {n}" for n in range(200)))
    await expect(log).to_contain_text("line 199")
    assert await log.evaluate("log => log.scrollTop") > 0
    await log.evaluate("log => log.scrollTop = 10")
    await home.post(f"/v1/tasks/{ids[0]}/progress", percent=90, output="\n".join(map(str, range(300))))
    await expect(page.get_by_role("progressbar")).to_have_attribute("value", "90")
    assert await log.evaluate("log => log.scrollTop") == 10


async def test_cancel_asks_first_for_long_work_and_for_a_button_that_has_just_moved(home, page):
    asked = []

    async def decline(dialog):
        asked.append(dialog.message)
        await dialog.dismiss()

    page.on("dialog", decline)
    await page.evaluate("() => { performance.now = () => 0 }")  # However slow this machine is, it all takes no time.
    await home.create("Long", ageMs=3_600_000)
    await home.create("Aimed at")
    await expect(page.locator(".row")).to_have_count(2)
    await button(page, "Cancel Long").click()
    await home.create("Older", ageMs=7_200_000)  # An update while the pointer is still on the first button.
    await expect(page.locator(".row")).to_have_count(3)
    await button(page, "Cancel Aimed at").hover()
    await home.create("Newcomer")
    await expect(button(page, "Cancel Newcomer")).to_be_visible()
    await page.mouse.down()
    await page.mouse.up()
    await until(lambda: len(asked) == 2)
    assert (asked[0].startswith("Cancel Long ("), asked[1]) == (True, "Cancel Newcomer?")
    assert {task["status"] for task in await home.tasks()} == {"queued"}


async def test_behind_a_tls_proxy_that_is_told_nothing_about_us(home):
    if not (nginx := shutil.which("nginx") or shutil.which("/usr/sbin/nginx")) or not shutil.which("openssl"):
        pytest.skip("needs nginx and openssl")
    await home.serve()
    certificate = "-newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test -keyout key.pem -out cert.pem"
    await home.cli("req", "-x509", *certificate.split(), program="openssl")
    with socket.socket() as reserved:
        reserved.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        reserved.bind(("127.0.0.1", 0))
        port = reserved.getsockname()[1]
        (home.path / "nginx.conf").write_text("master_process off;" + PROXY.format(home.path, port, home.url))
        await home.spawn("-e", "stderr", "-c", home.path / "nginx.conf", program=nginx)
        await home.pid_in("nginx.pid")
    async with browser_page(ignore_https_errors=True) as page:
        await open_live(page, await new_link(home, "--url", f"https://127.0.0.1:{port}/"))
        await home.create("Proxied")
        await button(page, "Cancel Proxied").click()
        await expect(page.locator("#list-ended")).to_contain_text("Proxied")
        (cookie,) = await page.context.cookies()
        assert (cookie["secure"], cookie["httpOnly"], cookie["sameSite"]) == (True, True, "Lax")
