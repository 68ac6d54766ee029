"""Groups, owners, guests, and jobs that need approval."""

import pytest

from bot.errors import SettingsError
from bot.operations import owners
from bot.operations.access import Actor
from bot.runtimes import job_environment
from bot.settings import editing, loading
from ledger import approvals
from ledger.addresses import Address, Origin
from ledger.checks import definitions
from ledger.checks import records as checks
from ledger.cron import jobs
from ledger.cron.jobs import CronJob, Payload, PayloadKind
from ledger.cron.schedule import Schedule
from ledger.errors import Forbidden, Invalid
from ledger.flows import engine
from ledger.flows import records as flows
from ledger.flows import transitions as flow_transitions
from ledger.people import history
from ledger.tasks import attempts, leases
from ledger.tasks.outcomes import Outcome
from ledger.tasks.ownership import Requester
from ledger.tasks.records import Status
from ledger.timing import DAY, HOUR, MINUTE
from taskbell_client.masking import secret_values
from tests.support.checks import pass_time
from tests.support.ledgers import ClockedLedger
from tests.support.team import ANA, BEN, CHAT, CY, GUEST, ME, OPEN_CHAT, PEOPLE

DEPLOY = """
[jobs.deploy]
command = "true"
allow = ["devs"]
owners = ["ops"]
params.ref = { pattern = ".+", default = "main" }
"""
GUARDED = DEPLOY + 'approval = { approvers = ["devs"], self_approve = false }\n'


async def test_a_group_grants_only_what_names_it(team):
    await team.configure(DEPLOY + '[jobs.other]\ncommand = "true"')
    assert "You may not run other" in await team.says(ANA, "run other")
    assert "You may not run deploy" in await team.says(CY, "run deploy")
    await team.send(ANA, "run deploy")
    (task,) = await team.tasks()
    assert "Only the requester" in await team.says(BEN, f"cancel {task.task_id}")
    await team.configure(DEPLOY, PEOPLE.replace('["ana", "ben"]', '["ben"]'))
    assert (await team.ledger.fresh(task)).error == "ana may no longer run deploy here."


async def test_a_chat_in_allow_admits_the_people_there_and_no_stranger(team):
    await team.configure(f'[jobs.a]\ncommand = "true"\nallow = ["{CHAT}"]')
    assert "no access" in await team.says(GUEST, "run a")
    assert "may not run" in await team.says(CY, "run a", CY)
    await team.send(CY, "run a", f"{CHAT}:thread:1.1")
    assert [task.requested_by for task in await team.tasks()] == ["cy"]


async def test_owners_read_and_retry_a_failed_scheduled_run_but_start_nothing(team):
    await team.configure(DEPLOY + f'schedule = "1h"\nto = "{CHAT}"')
    await team.go_to_next_slot()
    (task,) = await team.tasks()
    assert "Only the requester" in await team.says(CY, f"cancel {task.task_id}")
    await team.fail(task)
    assert "has no log" in await team.says(CY, f"log {task.task_id}")
    assert "has no log" in await team.says(CY, f"log {task.task_id}", CY)
    assert "There is no task" in await team.says(CY, f"log {task.task_id}", OPEN_CHAT)
    assert "There is no task" in await team.says(ANA, f"log {task.task_id}", ANA)
    assert "its owners and operators" in await team.says(ANA, f"log {task.task_id}")
    assert "may not run" in await team.says(CY, "cron run deploy")
    await team.send(CY, f"retry {task.task_id}", CY)
    assert (await team.ledger.fresh(task)).retried_as
    assert await team.history(job="deploy") == [("start", None, "schedule"), ("retry", "cy", CY)]


async def test_an_owners_retry_outlasts_a_reload_and_a_reporter_cannot_pose_as_the_job(team):
    await team.configure(DEPLOY)
    await team.send(ANA, "run deploy")
    await team.fail(first := (await team.tasks())[0])
    await team.send(CY, f"retry {first.task_id}")
    await team.configure(DEPLOY)
    assert [task.status for task in await team.tasks()] == [Status.FAILED, Status.QUEUED]
    access = Actor.of(team.ledger.rules().people, "cy", Address.parse(CHAT), ()).access
    with pytest.raises(Forbidden):
        await team.ledger.read(owners.require_control, access, await team.ledger.new("deploy", source_id="deploy"), "")


async def test_a_guarded_job_waits_for_another_member_each_time_and_holds_up_no_approved_run(team):
    await team.configure(GUARDED)
    await team.send(ANA, f"run deploy ref={'x' * 100}!")
    assert "Waits for approval from ben." in await team.says(ANA, "run deploy")
    first, second = await team.tasks()
    assert (await team.ledger.read(approvals.find, first.task_id)).preview == f"ref={'x' * 100}!"
    for who in (ANA, CY, ME):
        assert "Only ben can" in await team.says(who, f"approve {second.task_id}")
    assert await team.ready() == []
    await team.send(BEN, f"approve {second.task_id}")
    assert await team.ready() == [second.task_id]
    await team.send(BEN, f"reject {first.task_id}")
    assert (await team.ledger.fresh(first)).error == "It did not start: its approval was rejected by ben."
    await team.fail(second)
    await team.send(ANA, f"retry {second.task_id}")
    assert (len(await team.tasks()), await team.ready()) == (3, [])
    assert await team.history(by="ben") == [("approve", "ben", CHAT), ("reject", "ben", CHAT)]
    assert [action for action, *_ in await team.history(by="devs", job="deploy")] == [
        *("start", "start", "approve", "reject", "retry")
    ]


async def test_a_guarded_schedule_cannot_be_approved_by_whoever_ran_it_and_fails_unanswered(team):
    await team.configure(GUARDED + f'schedule = "2d"\nto = "{CHAT}"')
    await team.send(ANA, "cron run deploy")
    (task,) = await team.tasks()
    assert "Only ben can" in await team.says(ANA, f"approve {task.task_id}")
    team.ledger.skip(3 * DAY)
    await team.ledger.write(approvals.expire_if_due, await team.ledger.read(approvals.find, task.task_id))
    assert ((await team.ledger.fresh(task)).status, await team.ready()) == (Status.TIMED_OUT, [])


async def test_an_approval_that_nobody_could_give_starts_nothing(team):
    await team.configure(DEPLOY + 'schedule = "1h"\napproval = []')
    assert "names too few" in await team.says(ANA, "run deploy")
    await team.go_to_next_slot()
    assert [(task.status, "names too few" in task.error) for task in await team.tasks()] == [(Status.FAILED, True)]


async def test_a_guarded_flow_asks_before_its_first_step(team):
    (team.folder / "f.yaml").write_text("steps: [{id: approval, run: x}]")
    await team.configure('[jobs.f]\nflow = "f.yaml"\nallow = ["ana"]\napproval = ["ops"]')
    await team.send(ANA, "run f")
    (question,) = await team.ledger.read(approvals.select, "TRUE")
    assert await team.tasks() == []
    await team.send(CY, f"approve {question.approval_id}")
    assert len(await team.ready()) == 1


async def test_a_scheduled_flow_is_not_timed_while_it_waits_for_an_approval(team):
    ledger = team.ledger
    (team.folder / "f.yaml").write_text("steps: [{id: a, run: x}, {id: b, approval: true}, {id: c, run: x}]")
    await team.configure(f'[jobs.f]\nflow = "f.yaml"\nschedule = "7d"\nto = "{CHAT}"')
    (check,) = await ledger.read(checks.select, "TRUE")
    await ledger.write(definitions.edit, check, max_run=HOUR)

    async def is_down_after(duration):
        await pass_time(ledger, duration)
        return (await ledger.read(checks.get, check.check_id)).down_since is not None

    await team.go_to_next_slot()
    (step,) = await team.ready()
    await ledger.write(attempts.claim, step, 1, "host")
    assert not await is_down_after(40 * MINUTE)
    await ledger.change(leases.end_attempt, (await team.tasks())[-1], 1, Outcome(Status.SUCCEEDED))
    await ledger.write(engine.advance, *await ledger.read(flows.select, "TRUE"))
    assert not await is_down_after(5 * HOUR)
    (question,) = await ledger.read(approvals.select, "TRUE")
    await team.send(ME, f"approve {question.approval_id}")
    assert [await is_down_after(wait) for wait in (19 * MINUTE, 2 * MINUTE)] == [False, True]


async def test_a_scheduled_flow_is_not_timed_while_it_waits_for_its_turn(team):
    (team.folder / "f.yaml").write_text("steps: [{id: a, run: x}]")
    await team.configure(f'[jobs.f]\nflow = "f.yaml"\nschedule = "7d"\nto = "{CHAT}"')
    await team.ledger.write(definitions.edit, *await team.ledger.read(checks.select, "TRUE"), max_run=HOUR)
    await team.send(ME, "run f")
    await team.go_to_next_slot()
    await pass_time(team.ledger, 2 * HOUR)
    assert "A run has waited 2h" in await team.says(ME, "checks")


async def test_the_list_of_checks_turns_its_pages(team):
    for number in range(12):
        await team.ledger.write(definitions.add, f"check {number:02}", Requester(origin=Origin.parse(CHAT)))
    (onward,) = (await team.send(ANA, "checks")).buttons
    last = await team.send(ANA, onward.command, pressed=True)
    assert ([entry.title[-2:] for entry in last.entries], last.footer) == (["10", "11"], "")
    assert (await team.send(ANA, last.buttons[0].command, pressed=True)).footer == "+2 more"


async def test_every_scheduled_start_is_in_the_history_and_hides_nobodys_action(team):
    await team.configure(DEPLOY)
    await team.send(ANA, "run deploy")
    schedule = Schedule("UTC", start=team.ledger.clock(), every=MINUTE)
    await team.ledger.write(jobs.save, CronJob("sync", schedule, Payload(PayloadKind.COMMAND, "true", "/"), "me", HOUR))
    for _ in range(4):
        await team.go_to_next_slot()
        await team.fail(newest := (await team.tasks())[-1])
    assert await team.history(job="sync") == [("start", None, "schedule")] * 4
    entries, is_thinned = await team.ledger.read(history.overview, 3)
    assert ([entry.job for entry in entries], entries[0].ref, is_thinned) == (["sync", "deploy"], newest.task_id, True)


async def test_a_guest_goes_by_a_marked_name_that_grants_nothing(team):
    await team.configure(DEPLOY + f'[jobs.a]\ncommand = "true"\nallow = ["{OPEN_CHAT}"]')
    assert "may not run" in await team.says(GUEST, "run deploy", OPEN_CHAT, sender_name="ana")
    await team.send(GUEST, "run a", OPEN_CHAT, sender_name="Zoë\nQ")
    (task,) = await team.tasks()
    await team.send(GUEST, f"cancel {task.task_id}", OPEN_CHAT, sender_name="ana")
    assert (await team.ledger.fresh(task)).error == "Cancelled by ana (guest)."
    assert task.to_json(team.ledger.rules().people)["requestedBy"] == GUEST
    assert [by for _, by, _ in await team.history(by=GUEST)] == ["Zoë Q (guest)", "ana (guest)"]
    assert await team.history(by="ana") == []
    async with ClockedLedger(team.ledger.database) as later:
        await later.fresh(task)
        assert later.rules().people.name_of(GUEST) == "ana (guest)"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('groups.x.members = ["anna"]', "Did you mean ana?"),
        ('groups.x.members = ["devs"]', "cannot hold a group"),
        ("groups.Ana.members = []", "same name"),
        (DEPLOY.replace("ops", "opz"), "owners: 'opz' is not under"),
        (DEPLOY.replace("devs", ANA), "not a group or channel"),
        (DEPLOY + 'approval = ["zed"]', "approval: 'zed'"),
        (DEPLOY + 'approval = "ops"', "To name approvers"),
        (DEPLOY + 'schedule = "0 25 * * *"\ntz = "UTC"', "not a cron expression"),
        (DEPLOY + 'tz = "UTC"', "belongs to a `schedule`"),
        (DEPLOY + 'schedule = "1h"\nparams.a.choices = ["b"]', "Give that parameter a `default`"),
        (DEPLOY + 'env.TASKBELL_ARG_REF = "x"', "does not start with TASKBELL_"),
    ],
    ids=range(11),
)
def test_a_mistake_in_the_settings_is_named(tmp_path, text, message):
    with pytest.raises(SettingsError) as error:
        loading.parse(PEOPLE + text, tmp_path)
    assert message in str(error.value)


def test_a_removed_person_leaves_every_list(tmp_path):
    file = tmp_path / "taskbell.toml"
    file.write_text(
        PEOPLE + DEPLOY.replace("ops", "cy") + 'attach = ["cy"]\n[jobs.deploy.approval]\napprovers = ["cy", "ana"]'
    )
    assert editing.remove_person(file, "cy") == [
        *("groups.ops.members", "jobs.deploy.owners", "jobs.deploy.approval.approvers")
    ]
    job = loading.parse(file.read_text(), file).jobs["deploy"]
    assert (job.attach, job.approval.approvers) == (("cy",), ("ana",))


def test_an_env_file_is_read_as_people_save_it_and_all_of_it_is_secret(tmp_path):
    job = loading.parse('[jobs.a]\ncommand = "x"\nenv_file = ".env"\nenv = {URL = "db/${A}", N = 3}', tmp_path).jobs[
        "a"
    ]
    (tmp_path / ".env").write_bytes('\ufeffA=plain\r\n# note\r\n\r\nexport B = "two $A" # note\r\n'.encode())
    found = job_environment.added_to({}, tmp_path, job)
    assert [found[name] for name in ("A", "B", "URL", "N")] == ["plain", "two $A", "db/plain", "3"]
    assert set(filter(None, secret_values(found))) == {"plain", "two $A"}
    (tmp_path / ".env").write_text("A=1\n\nhunter2 oops\n")
    with pytest.raises(Invalid, match=r"^Line 3 of the env_file \S+ is not NAME=value\.$"):
        job_environment.added_to({}, tmp_path, job)


async def test_a_guarded_flows_timeout_counts_from_the_yes(team):
    async def after(wait):
        team.ledger.skip(wait)
        (flow,) = await team.ledger.read(flows.select, "TRUE")
        return await team.ledger.write(engine.advance, flow)

    (team.folder / "f.yaml").write_text("steps:\n  - id: ship\n    run: 'true'\n")
    await team.configure('[jobs.f]\nflow = "f.yaml"\ntimeout = "20m"\napproval = true')
    await team.send(ME, "run f")
    flow = await after(3 * HOUR)
    assert "approved by me" in await team.says(ME, f"approve {flow.flow_id}")
    assert (await after(19 * MINUTE)).status == "running"
    await after(2 * MINUTE)
    assert "timeout of 20m" in (await after(0)).error


async def test_a_flow_that_ends_badly_outside_its_steps_is_on_its_own_board_only(team):
    (team.folder / "f.yaml").write_text("steps:\n  - id: ship\n    run: 'true'\n")
    await team.configure('[jobs.release]\nflow = "f.yaml"\napproval = true')
    await team.send(ME, "run release")
    (flow,) = await team.ledger.read(flows.select, "TRUE")
    await team.send(ME, f"reject {flow.flow_id}")
    team.ledger.skip(MINUTE)
    requester = Requester(origin=Origin.parse(CHAT))
    other = await team.ledger.write(
        flow_transitions.create, "import", "etl", requester, status="running", notify_policy="silent"
    )
    await team.ledger.write(flow_transitions.end, other, Outcome(Status.FAILED, error="No rows."))
    board = await team.send(ME, "")
    assert (board.facts, [entry.title for entry in board.entries]) == ("2 ended", ["1. ❌ import", "2. 🚫 release"])
    assert "rejected by me" in board.entries[1].note
    for command, found in (("failed", other), ("find release", flow)):
        assert [entry.ref for entry in (await team.send(ME, command)).entries] == [found.flow_id]
        assert (await team.send(ME, command, OPEN_CHAT)).entries == ()
