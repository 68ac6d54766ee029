"""Old buttons after the settings have changed, and ids from another chat."""

import io
from dataclasses import replace

import pytest

from bot.agents import tools
from bot.operations import questions, task_reports
from bot.operations.access import CONTROL_UI
from bot.operations.calls import Caller
from bot.operations.retry import retry
from ledger import approvals
from ledger.addresses import Address, Origin
from ledger.cron import jobs
from ledger.cron.jobs import CronJob, Payload, PayloadKind
from ledger.cron.schedule import Schedule
from ledger.delivery import notices
from ledger.errors import Forbidden
from ledger.flows import actions
from ledger.flows import records as flows
from ledger.flows.lookup import find_task_or_flow
from ledger.people import sign_ins, tokens
from ledger.timing import DAY, HOUR
from tests.ledger.test_agent_briefing import caller_at
from tests.support.chat import controls
from tests.support.team import ANA, BEN, CHAT, CY, GUEST, ME, OPEN_CHAT, PEOPLE

WITHOUT_CY = PEOPLE.replace(f'people.cy.ids = ["{CY}"]', "").replace('["cy"]', '["ben"]')

either_kind = pytest.mark.parametrize("work", ['command = "true"', 'flow = "f.yaml"'], ids=["command", "flow"])


@pytest.fixture(autouse=True)
def step_file(tmp_path):
    (tmp_path / "f.yaml").write_text("steps: [{id: ship, run: x}]")


def deploy(work='command = "true"', allow="ana", approver="ben", more=""):
    approval = f'approval = {{ approvers = ["{approver}"], self_approve = false }}' if approver else ""
    return f'[jobs.deploy]\n{work}\nallow = ["{allow}"]\n{approval}\n{more}\n'


async def open_question(team):
    (question,) = await team.ledger.read(approvals.select, "decision IS NULL")
    return question.approval_id


async def fail_the_flow(team):
    await team.fail((await team.tasks())[0])
    (flow,) = await team.ledger.read(flows.select, "plan_json IS NOT NULL")
    return (await team.ledger.write(actions.wake, flow.flow_id)).flow_id


@either_kind
@pytest.mark.parametrize("command", ["run deploy", "cron run deploy"])
@pytest.mark.parametrize("is_removed", [False, True], ids=["loses allow", "job removed"])
async def test_a_run_that_waits_for_approval_goes_with_its_askers_right(team, work, command, is_removed):
    scheduled = f'schedule = "1h"\nto = "{CHAT}"'
    await team.configure(deploy(work, more=scheduled))
    await team.send(ANA, command)
    await team.configure(deploy(work, more=scheduled))
    question = await open_question(team)
    await team.configure("" if is_removed else deploy(work, allow="cy", more=scheduled))
    assert "no longer needed" in await team.says(BEN, f"approve {question}", pressed=True)
    assert await team.ready() == []
    assert not any(task.is_live for task in await team.tasks())


@either_kind
async def test_a_scheduled_run_of_a_removed_job_cannot_be_approved(team, work):
    await team.configure(deploy(work, more='schedule = "1h"'))
    await team.go_to_next_slot()
    await team.configure(deploy(work, allow="cy", more='schedule = "1h"'))
    question = await open_question(team)
    await team.configure()
    assert "no longer needed" in await team.says(BEN, f"approve {question}", BEN, pressed=True)
    assert await team.ready() == []


@either_kind
@pytest.mark.parametrize("place", [CHAT, ANA], ids=["channel", "DM"])
async def test_an_open_question_follows_the_jobs_approvers(team, work, place):
    await team.configure(deploy(work))
    await team.send(ANA, "run deploy", place)
    asked_at = CHAT if place == CHAT else BEN
    await team.ledger.beat([("slack", "default")])
    await team.ledger.accept_at(asked_at)
    for _ in range(2):
        await team.configure(deploy(work, approver="ops"))
    question = await open_question(team)
    assert "Only cy can decide" in await team.says(BEN, f"approve {question}", asked_at, pressed=True)
    copies = [notice.requester for notice in await team.ledger.notices("kind = 'approval'")]
    assert copies == (["ben"] if place == CHAT else ["ben", "cy"])
    await team.send(CY, f"approve {question}", CY)
    assert len(await team.ready()) == 1


async def test_a_chat_in_allow_keeps_no_run_of_someone_who_has_become_a_stranger(team):
    job = f'[jobs.deploy]\ncommand = "true"\nallow = ["{OPEN_CHAT}"]'
    await team.configure(job)
    for sender in (ANA, CY, GUEST):
        await team.send(sender, "run deploy", OPEN_CHAT)
    await team.configure(job, WITHOUT_CY.replace(f'open_chats = ["{OPEN_CHAT}"]', ""))
    assert [task.status for task in await team.tasks()] == ["queued", "cancelled", "cancelled"]


async def test_a_retried_flow_asks_the_present_approvers(team):
    await team.configure(deploy('flow = "f.yaml"'))
    await team.send(ANA, "run deploy")
    await team.send(BEN, f"approve {await open_question(team)}")
    flow_id = await fail_the_flow(team)
    await team.configure(deploy('flow = "f.yaml"', approver="cy"))
    team.ledger.skip(3 * DAY)
    await team.send(ANA, f"retry {flow_id}")
    assert "Only cy can decide" in await team.says(BEN, f"approve {await open_question(team)}")


async def test_an_old_retry_button_does_not_get_round_a_new_approval(team):
    await team.configure(deploy('flow = "f.yaml"', approver=None))
    await team.send(ANA, "run deploy")
    flow_id = await fail_the_flow(team)
    await team.configure(deploy('flow = "f.yaml"'))
    assert "now needs an approval" in await team.says(ANA, f"retry {flow_id}", pressed=True)
    assert await team.ready() == []


async def test_the_owner_cannot_approve_what_they_retried_on_the_page(team):
    await team.configure(deploy(approver="all"), PEOPLE + 'groups.all.members = ["me", "ana"]\n')
    await team.send(ANA, "run deploy")
    await team.send(ME, f"approve {await open_question(team)}")
    await team.fail(first := (await team.tasks())[0])
    await retry(team.ledger, team.settings, CONTROL_UI, first.task_id, find_task_or_flow)
    assert "Only ana can decide" in await team.says(ME, f"approve {await open_question(team)}")


async def test_whoever_may_run_a_scheduled_job_may_retry_their_run_of_it(team):
    await team.configure(deploy(approver=None, more=f'schedule = "1h"\nto = "{CHAT}"'))
    await team.send(ANA, "cron run deploy")
    await team.fail(task := (await team.tasks())[0])
    assert "Retrying" in await team.says(ANA, f"retry {task.task_id}")


async def test_an_owner_cannot_retry_a_cron_job_that_now_runs_other_work(team):
    await team.configure(deploy(approver=None) + '[jobs.backup]\ncommand = "true"\nowners = ["cy"]')
    schedule = Schedule("UTC", every=HOUR, start=team.ledger.clock())
    job = CronJob("nightly", schedule, Payload(PayloadKind.JOB, "backup", ""), "me", HOUR, Origin.parse(CHAT))
    job = await team.ledger.write(jobs.save, job)
    await team.go_to_next_slot()
    await team.fail(task := (await team.tasks())[0])
    await team.ledger.write(jobs.save, replace(job, payload=Payload(PayloadKind.JOB, "deploy", "")))
    assert "may not run deploy" in await team.says(CY, f"retry {task.task_id}", pressed=True)
    assert await team.ready() == []


async def test_a_question_in_another_chat_shows_nothing_of_the_run_that_asks(team):
    task = await team.ledger.started("./payroll.sh", to=ME)
    await team.ledger.write(questions.ask, Caller(), questions.Ask(text="Go?", to=OPEN_CHAT, taskId=task.task_id), None)
    await team.ledger.accept_at(OPEN_CHAT)
    (notice,), question = await team.ledger.notices(), await open_question(team)
    assert "payroll" not in notice.payload.remark
    for ref in (task.task_id, question):
        assert "There is no" in await team.says(GUEST, f"show {ref}", OPEN_CHAT)
    assert "Only me can decide" in await team.says(GUEST, f"approve {question}", OPEN_CHAT, pressed=True)
    assert "Show the work" not in controls(await team.send(GUEST, f"question {question}", OPEN_CHAT))
    assert "Show the work" in controls(await team.send(ME, f"question {question}", ME))
    assert "1 waiting for a person" in await team.says(ME, "list", ME)


async def test_an_agent_posts_no_file_of_a_task_that_its_chat_only_heard_of(team):
    task = await team.ledger.started(to=ANA, requester="ana")
    await task_reports.store_file(team.ledger, Caller(), task.task_id, "pay.csv", io.BytesIO(b"1"))
    await team.ledger.write(notices.add_audience, Address.parse(BEN), task_id=task.task_id)
    attach = [f"{task.task_id}/pay.csv"]
    with pytest.raises(Forbidden):
        await team.ledger.write(tools.message, await caller_at(team.ledger, team.settings, BEN, "ben"), "", attach)
    anas = await caller_at(team.ledger, team.settings, ANA, "ana")
    assert await team.ledger.write(tools.message, anas, "", attach) == {"queued": True}


async def test_a_label_does_not_carry_a_tokens_run_into_another_tokens_chat(team):
    async def check_of_run(name, to, **body):
        token = await team.ledger.read(tokens.identify, await team.ledger.write(tokens.add, name, "ana", [to]))
        create = task_reports.Create(task="Sync", to=to, leaseSeconds=60, **body)
        return (await team.ledger.write(task_reports.create, Caller(token), create, None))[0].check_id

    check = await check_of_run("first", CHAT, onlyFailures=True)
    assert check is not None
    assert [await check_of_run("other", OPEN_CHAT), await check_of_run("replaced", CHAT)] == [None, check]


async def test_a_guest_who_is_added_keeps_their_work_and_cannot_approve_it(team):
    await team.configure(deploy(allow=OPEN_CHAT, approver="ops"))
    await team.send(GUEST, "run deploy", OPEN_CHAT, sender_name="Zoe")
    listed = PEOPLE.replace('["cy"]', '["cy", "zoe"]') + f'people.zoe.ids = ["{GUEST}"]\n'
    await team.configure(deploy(allow=OPEN_CHAT, approver="ops"), listed)
    assert "Only cy can decide" in await team.says(GUEST, f"approve {await open_question(team)}", OPEN_CHAT)
    assert "Cancelled" in await team.says(GUEST, f"cancel {(await team.tasks())[0].task_id}", GUEST)


async def test_the_private_reminder_of_someone_removed_is_not_shown_to_the_owner(team):
    await team.send(CY, "remind 20m see the doctor", CY)
    await team.configure(people=WITHOUT_CY)
    assert "no schedules" in await team.says(ME, "cron", ME)


async def test_a_sign_in_outlasts_the_owners_name_but_not_the_owner(team):
    ledger = team.ledger
    link = await ledger.write(sign_ins.new_link)
    session = await ledger.write(sign_ins.redeem, await ledger.write(sign_ins.new_link))
    await team.configure(people=PEOPLE.replace('"me"', '"max"').replace("people.me", "people.max"))
    assert await ledger.read(sign_ins.is_signed_in, session)
    await team.configure(people=PEOPLE.replace('owner = "me"', 'owner = "ana"'))
    assert not await ledger.read(sign_ins.is_signed_in, session)
    assert await ledger.write(sign_ins.redeem, link) is None
