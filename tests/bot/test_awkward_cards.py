"""Cards with long, blank or alike content stay usable, and say when they are cut."""

from adapters.contract import Card
from adapters.layout import entry_buttons
from bot.presentation import approval_cards, check_cards
from ledger import approvals
from ledger.approvals import Approvers
from ledger.checks import definitions
from ledger.delivery.notices import NoticePayload
from ledger.tasks.ownership import Requester
from ledger.tasks.records import NotifyPolicy, Status
from ledger.timing import HOUR
from tests.support.chat import CHANNEL, controls, text_of
from tests.support.checks import sent
from tests.support.team import CHAT, ME


async def test_padding_hides_nothing_of_a_question_and_a_cut_one_says_so(chat, ledger):
    async def ask(preview):
        task = await ledger.started("clean", CHANNEL)
        return await ledger.write(approvals.ask, task, NoticePayload("Run it?", output=preview), Approvers(), HOUR)

    padded = await ask("ls" + " " * 2000 + "; rm -r data")
    assert "ls ; rm -r data" in text_of((await chat.send("")).card)
    assert "only a part" in approval_cards.question(padded).text
    assert "only a part" not in approval_cards.question(await ask("ls")).text


async def test_a_forms_choices_each_have_one_label(chat):
    long = [f"arn:aws:ecs:eu-west-1:123456789012:{env}:service/the-shop-and-its-checkout" for env in ("test", "prod")]
    chat.configure(jobs={"deploy": {"command": "true", "params": {"to": {"choices": [" ", "a", "a", *long]}}}})
    form = (await chat.send("run deploy")).card
    assert [button.label for button in form.buttons] == ["(empty)", "a", *long, "Cancel"]


async def test_checks_whose_names_differ_only_at_the_end_can_be_told_apart(ledger):
    for region in ("eu", "us"):
        check = await ledger.write(definitions.add, f"{'nightly-backup-' * 5}{region}", Requester())
        task = await ledger.started(check_id=check.check_id, notify_policy=NotifyPolicy.SILENT)
        await ledger.finish(task, Status.FAILED, error="It broke.")
    (notice,) = await sent(ledger)
    card = await ledger.read(check_cards.for_notice, notice, Card())
    assert [(entry.title[:2], entry.title[-2:]) for entry in card.entries] == [("1.", "eu"), ("2.", "us")]
    assert [button.label for button in entry_buttons(card.entries[1])] == ["Acknowledge 2", "Mute 2"]


async def test_a_scheduled_flow_that_waits_has_one_row(team):
    (team.folder / "f.yaml").write_text("steps: [{id: a, approval: true}, {id: b, wait: 1h}]")
    await team.configure(f'[jobs.nightly]\nflow = "f.yaml"\nschedule = "7d"\nto = "{CHAT}"')
    await team.go_to_next_slot()
    (run,) = await team.tasks()
    board = await team.send(ME, "")
    assert (board.facts, len(board.entries), board.footer) == ("1 waiting for a person", 1, "")
    assert len((await team.send(ME, f"find {run.task_id}")).entries) == 1
    board = await team.send(ME, controls(board)["Approve 1"], pressed=True)
    assert (board.facts, len(board.entries)) == ("1 active", 1)
