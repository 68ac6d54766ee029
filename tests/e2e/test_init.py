"""`taskbell init`, at a real terminal and from a script."""

import re
import stat
import tomllib
from pathlib import Path

import pytest

from tests.fakes.waiting import until
from tests.support.home import PEOPLE
from tests.support.terminal import PROMPT, shell_at_a_terminal

ROOT = Path(__file__).parents[2]


def url_flags(fake):
    """Every run is given these, so that none can reach the real platform."""
    urls = {key: url for key, url in fake.settings().items() if key.endswith("_url")}
    return [f"--{key.replace('_', '-')}={url}" for key, url in urls.items()]


def tokens_of(fake):
    return [token for key, token in fake.settings().items() if key.endswith("token")]


async def code_given_to(fake, sender):
    await fake.say(sender, sender, "hello")
    return re.search(r"\d{4} \d{4}", (await fake.wait_for_post(sender, "type this code")).text)[0]


async def exit_code(terminal):
    await terminal.expect(PROMPT)
    terminal.type("echo code=$?\n")
    return int((await terminal.expect(r"code=(\d+)"))[1])


async def test_from_an_empty_home_folder_to_the_test_notice(new_home, fake, places):
    del new_home.env["TASKBELL_STATE_DIR"]
    async with shell_at_a_terminal(new_home) as terminal:
        terminal.type(f"taskbell init {' '.join(url_flags(fake))}\n")
        await terminal.expect("Which platform")
        terminal.type(f"{fake.name}\n")
        await terminal.expect("Your name")
        terminal.type("a/b\n")
        await terminal.expect("(?s)A name is letters.*Your name")
        terminal.type("José\n")
        for token in tokens_of(fake):
            await terminal.expect(r"it stays hidden\): ")
            for wrong, complaint in (("two words", "no usable"), (f"{token}-wrong", "is refused")):
                terminal.type(f"{wrong}\n")
                await terminal.expect(rf"(?s){complaint}.*try the same: ")
            terminal.type(f"{token}\n")
        await terminal.expect("Type the code")
        await code_given_to(fake, places.stranger)  # Being first gains them nothing.
        terminal.type("1234\n")
        await terminal.expect("gave nobody that code")
        terminal.type(f"{await code_given_to(fake, places.me)}\n")
        assert await exit_code(terminal) == 0

    await fake.wait_for_post(places.me, "test notice")
    assert len(fake.posts_to(places.stranger)) == 1
    assert not any(token in terminal.screen for token in tokens_of(fake))
    file = new_home.path / ".taskbell" / "taskbell.toml"
    assert [stat.S_IMODE(path.stat().st_mode) for path in (file, file.parent)] == [0o600, 0o700]
    assert tomllib.loads(file.read_text()) == {
        "people": {"José": {"ids": [places.me]}},
        fake.name: {"default": fake.settings()},
    }
    if fake.name == "slack":
        assert (ROOT / "config" / "slack-manifest.yaml").read_text() in terminal.screen.replace("\r", "")
    if fake.name == "discord":
        link = re.search(r"https://discord.com/oauth2/\S+", terminal.screen)[0]
        assert link.replace(str(fake.bot_user("default")["id"]), "ID") in (ROOT / "docs" / "platforms.md").read_text()


async def test_a_script_adds_a_second_platform_and_everything_else_is_kept(home, fakes):
    slack, file = fakes["slack"], home.state / "taskbell.toml"
    before = (ROOT / "config" / "taskbell.toml").read_text().replace(', "slack:user:U1"', "")
    file.write_text(before)
    bot_token, app_token = tokens_of(slack)
    command = ("init", "--id", "slack:user:U1", "--app-token", app_token, *url_flags(slack))
    assert (await home.cli(*command, env={"SLACK_BOT_TOKEN": bot_token})).code == 0
    after = file.read_text()
    assert [line for line in before.splitlines() if line not in after.splitlines()] == [
        'ids = ["telegram:111", "discord:user:55"]'
    ]
    assert tomllib.loads(after)["people"] == {"me": {"ids": ["telegram:111", "discord:user:55", "slack:user:U1"]}}
    assert (tomllib.loads(after)["slack"], stat.S_IMODE(file.stat().st_mode)) == ({"default": slack.settings()}, 0o600)

    assert (await home.cli("init", "--platform", "slack", *url_flags(slack))).code == 0
    assert (file.read_text(), len(slack.posts_to("slack:user:U1"))) == (after, 2)


@pytest.mark.parametrize(
    ("flags", "code", "words"),
    [
        ((), 1, "Pass --platform"),
        (("--platform", "telegram"), 1, "--id"),
        (("--id", "telegram:111"), 1, "TELEGRAM_BOT_TOKEN"),
        (("--id", "telegram:111", "--token", "1:wrong"), 1, "is refused"),
        (("--id", "slack:user:U1", "--platform", "telegram"), 2, "not an id on telegram"),
        (("--id", "telegram:111", "--app-token", "x"), 2, "--app-token is only for slack"),
    ],
)
async def test_without_a_terminal_it_says_what_is_missing_and_writes_nothing(home, fakes, flags, code, words):
    (await home.cli("init", *flags, *url_flags(fakes["telegram"]))).refused(code, words)
    assert not (home.state / "taskbell.toml").exists()


@pytest.mark.parametrize(
    ("flags", "words"),
    [(("--id", "111"), "Write it like telegram:111"), (("--id", "telegram:111", "--name", "O'Brien"), "A name is")],
)
async def test_a_bad_id_or_name_is_refused_before_the_token_is_saved(home, fakes, flags, words):
    telegram = fakes["telegram"]
    result = await home.cli(
        "init", "--platform=telegram", "--token", *tokens_of(telegram), *flags, *url_flags(telegram)
    )
    assert (result.code, words in result.err, (home.state / "taskbell.toml").exists()) == (2, True, False)


async def test_another_id_on_the_platform_is_replaced_only_on_a_yes(home, fakes):
    telegram, file = fakes["telegram"], home.state / "taskbell.toml"
    file.write_text(before := '[people.ana]\nids = ["telegram:222", "slack:user:U2"]\n')
    command = ("init", "--id", "telegram:111", "--token", *tokens_of(telegram), *url_flags(telegram))
    (await home.cli(*command)).refused(1, "--name", "people add ana telegram:111", "people rm ana telegram:222")
    async with shell_at_a_terminal(home) as terminal:
        for answer, code in (("", 1), ("y", 0)):
            assert file.read_text() == before
            terminal.type(f"taskbell {' '.join(command)}\n")
            await terminal.expect("Replace it with telegram:111")
            terminal.type(f"{answer}\n")
            assert await exit_code(terminal) == code
    assert tomllib.loads(file.read_text())["people"] == {"ana": {"ids": ["slack:user:U2", "telegram:111"]}}


async def test_old_messages_get_no_code_and_ctrl_c_keeps_the_token(home, fakes):
    telegram = fakes["telegram"]
    (token,) = tokens_of(telegram)
    await telegram.command("telegram:999", "telegram:999", age=3600, wait=False)
    async with shell_at_a_terminal(home) as terminal:
        terminal.type(f"taskbell init --platform telegram --name ann --token {token} {url_flags(telegram)[0]}\n")
        await terminal.expect("Type the code")
        await code_given_to(telegram, "telegram:111")
        terminal.type("\x03")
        await terminal.expect("taskbell: Stopped")
        assert await exit_code(terminal) == 130
    assert "Traceback" not in terminal.screen
    assert telegram.posts_to("telegram:999") == []
    assert tomllib.loads((home.state / "taskbell.toml").read_text()) == {"telegram": {"default": telegram.settings()}}


async def test_a_command_that_was_waiting_at_telegram_is_left_for_the_service(home, fakes):
    telegram, ana = fakes["telegram"], "telegram:222"
    home.configure(telegram, owner="ana", people={"ana": {"ids": [ana]}})
    await telegram.command(ana, ana, "here", wait=False)
    async with shell_at_a_terminal(home) as terminal:
        terminal.type(f"taskbell init --platform telegram --name ben {url_flags(telegram)[0]}\n")
        await terminal.expect("keep the present one: ")
        terminal.type("\n")
        await terminal.expect("Type the code")
        terminal.type(await code_given_to(telegram, "telegram:111") + "\n")
        assert await exit_code(terminal) == 0
    assert telegram.posts_to(ana) == []
    assert terminal.screen.count(f"{ana} is in the settings already") == 1
    await home.serve()
    await telegram.wait_for_post(ana, "This chat")


async def test_beside_a_service_on_the_same_bot_it_leaves_the_connection_to_it(home, fakes):
    telegram = fakes["telegram"]
    home.configure(telegram, people={"me": {"ids": PEOPLE["people"]["me"]["ids"][1:]}})
    await home.serve()
    async with shell_at_a_terminal(home) as terminal:
        terminal.type(f"taskbell init --platform telegram {url_flags(telegram)[0]}\n")
        await terminal.expect("keep the present one: ")
        terminal.type("\n")
        await terminal.expect("Your id: ")
        assert "telegram:111" in (await telegram.command("telegram:111", "telegram:111")).text
        terminal.type("111\n")
        await terminal.expect("Write it like telegram:111")
        terminal.type("telegram:111\n")
        assert await exit_code(terminal) == 0
    await telegram.wait_for_post("telegram:111", "test notice")
    await until(lambda: "settings were read again" in home.log)
    assert "Taskbell is set up" in (await telegram.command("telegram:111", "telegram:111")).text
    assert "not receiving" not in home.log


async def test_the_packaged_manifest_is_the_one_in_config(home):
    assert (await home.cli("init", "--manifest")).out == (ROOT / "config" / "slack-manifest.yaml").read_text()
