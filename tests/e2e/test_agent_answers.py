"""What an agent's task looks like in chat: its Markdown, its diffstat and its patch."""

import re
import subprocess

from tests.fakes.waiting import until
from tests.support.agents import do
from tests.support.control_ui import UiClient

TOKEN = "ghp_" + "a1B2c3D4" * 4 + "e5F6"
KEY_LINE = "MIIEvQIBADANBgkqhkiG9w0BAQEFAASCBKcwggSjAgEAAoIBAQC7"
SECRETS = f"DB_PASSWORD=hunter2hunter2\n{TOKEN}\n-----BEGIN PRIVATE KEY-----\n{KEY_LINE}\n-----END PRIVATE KEY-----\n"


async def test_a_result_is_formatted_and_says_what_changed(home, agents, fake, places):
    subprocess.run(["git", "init", "-q"], cwd=agents.folder, check=True)
    (agents.folder / ".gitignore").write_text("*.jsonl\n*.json\nsession-*\n")
    (agents.folder / "before.py").write_text("was here\n")
    await agents.serve(fake)
    agents.on("chat", ["write", "app.env", SECRETS], ["say", "## Done\nIt was **a race** in `poll`."])

    await fake.command(places.chat, places.ana, "ask agent=codex fix it")
    result = await fake.wait_for_post(places.chat, "1 file changed, 5 insertions(+)", 60)

    assert {("bold", "a race"), ("code", "poll")} <= set(result.styled)
    assert ("app.env" in result.text, "before.py" in result.text) == (True, False)
    assert "in your DMs" in (await fake.press(result, "Patch", places.ana)).text
    [sent] = [post for post in fake.posts if post.file]
    patch = sent.file[1].decode()
    assert (sent.address, "+++ b/app.env" in patch) == (places.ana, True)
    assert [secret for secret in ("hunter2", TOKEN, KEY_LINE) if secret in patch] == []
    task_id = sent.file[0].removesuffix(".patch")
    assert (await home.api.get(f"/v1/tasks/{task_id}/files/agent.patch")).text == patch
    details = await fake.press(result, "Details", places.ana)
    assert (("bold", "a race") in details.styled, "Patch" in details.buttons) == (True, True)

    agents.on("chat", ["write", "half.py", "x\n"], ["crash", "**not markdown**"])
    await fake.command(places.chat, places.ana, "ask agent=codex again")
    failure = await fake.wait_for_post(places.chat, "half.py", 60)
    assert ("**not markdown**" in failure.text, "app.env" in failure.text) == (True, False)


async def test_a_long_answer_takes_a_few_messages_and_a_longer_one_a_file(home, agents, fakes):
    fake, me = await agents.serve(fakes["discord"]), "discord:user:55"
    lines = [f"line {number} of the listing" for number in range(1000)]

    await fake.command(me, me, "ask agent=codex list\n" + do(["say", "\n".join(["```", *lines[:250], "```"])]))
    await fake.wait_for_post(me, "3 of 3", 60)
    pages = [post for post in fake.posts if re.search(r"\d of 3", post.text)]
    assert "\n".join(text for page in pages for style, text in page.styled if style == "block") == "\n".join(
        lines[:250]
    )
    assert [list(page.buttons) for page in pages] == [[], [], ["Details"]]
    task = await home.task_where(deliveryStatus="delivered")
    events = (await home.api.get(f"/v1/tasks/{task['taskId']}")).json()["timeline"]
    assert [event["kind"] for event in events].count("delivered") == 1

    agents.on("chat", ["say", "\n".join(f"- {line}" for line in lines)])
    await fake.command(me, me, "ask agent=codex list more")
    whole = await until(lambda: next((post for post in fake.posts if post.file), None), 60)
    assert (whole.file[1].count(b"\n"), fake.violations) == (1000, [])


async def test_the_page_formats_an_answer_and_keeps_its_html_as_text(home, agents, fakes):
    fake, me = await agents.serve(fakes["discord"]), "discord:user:55"
    links = "[bank](https://example.com/a) [run](javascript:x()) ![logo](https://example.com/b.png)"
    agents.on("chat", ["say", f"## Done\n1. **a race** in `poll`\n\n<img src=x> {links}\n```\n<b>\n```"])
    await fake.command(me, me, "ask agent=codex fix it")
    task = await home.task_where(status="succeeded")
    async with UiClient(home) as owner:
        await owner.sign_in()
        page = await owner.read(f"/ui/tasks/{task['taskId']}")
    result = re.search(r'(?s)id="result".*?</section>', page)[0]
    for shown in ("<h3>Done</h3>", "<p><strong>a race</strong> in <code>poll</code></p>", "&lt;img", "&lt;b&gt;</pre>"):
        assert shown in result
    assert re.findall(r'<\w+ (?:href|src)="(.*?)"', result) == ["https://example.com/a", "https://example.com/b.png"]
