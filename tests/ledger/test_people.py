"""A person keeps their work whatever they are called, and nobody else gets it."""

import pytest

from ledger.errors import Invalid, NotFound
from ledger.people import tokens
from ledger.tasks import lookup
from ledger.tasks.lookup import Scope
from tests.support.ledgers import ME, ClockedLedger, person

BEN = person("ben", "telegram:333", "slack:user:U3")
NEW_BEN = person("ben", "telegram:444")
RENAMED = person("ben_k", "telegram:333")


@pytest.fixture
async def bens_task(ledger):
    await ledger.set_people(ME, BEN)
    return await ledger.started(requester=id_of(ledger, "ben"))


def id_of(ledger, name):
    return ledger.rules().people.require(name).id


async def shown(ledger, task):
    values = (await ledger.fresh(task)).to_json(ledger.rules().people)
    return values["requestedBy"], values["ownerKey"]


async def can_reach(ledger, name, task):
    people = ledger.rules().people
    scope = Scope.of_chat(people.session_at(people.require(name).ids[0]), dm_of=id_of(ledger, name))
    try:
        return bool(await ledger.read(lookup.find, task.task_id, scope))
    except NotFound:
        return False


async def test_a_rename_and_a_newcomer_to_the_old_name_in_one_edit(ledger, bens_task):
    await ledger.set_people(ME, NEW_BEN, RENAMED)
    await ledger.finish(bens_task)
    await ledger.beat()
    assert await ledger.due() == ["telegram:333"]
    assert await shown(ledger, bens_task) == ("ben_k", "agent:main:direct:ben_k")
    assert (await can_reach(ledger, "ben_k", bens_task), await can_reach(ledger, "ben", bens_task)) == (True, False)
    newcomers = await ledger.new(requester=id_of(ledger, "ben"))
    assert (await ledger.read(lookup.find, "agent:main:direct:ben")).task_id == newcomers.task_id
    assert (await ledger.read(lookup.find, "agent:main:direct:ben_k")).task_id == bens_task.task_id


@pytest.mark.parametrize("removed_first", [True, False])
async def test_a_newcomer_to_a_removed_persons_name_inherits_nothing(ledger, bens_task, removed_first):
    secret = await ledger.write(tokens.add, "ci", "ben", [])
    if removed_first:
        await ledger.set_people(ME)
    await ledger.set_people(ME, NEW_BEN)
    await ledger.finish(bens_task)
    await ledger.beat()
    assert (await ledger.due(), await can_reach(ledger, "ben", bens_task)) == ([], False)
    assert await ledger.read(tokens.identify, secret) is None
    name, key = await shown(ledger, bens_task)
    assert (name, (await ledger.read(lookup.find, key)).task_id) == ("ben (removed)", bens_task.task_id)


async def test_two_people_can_swap_names(ledger, bens_task):
    await ledger.set_people(ME, BEN, person("cy", "telegram:555"))
    await ledger.set_people(ME, person("cy", "telegram:333"), person("ben", "telegram:555"))
    assert await shown(ledger, bens_task) == ("cy", "agent:main:direct:cy")


async def test_someone_who_is_added_again_is_recognised(ledger, bens_task):
    await ledger.set_people(ME)
    await ledger.set_people(ME, RENAMED)
    assert await can_reach(ledger, "ben_k", bens_task)


async def test_ids_that_are_split_between_two_new_names_give_the_work_to_neither(ledger, bens_task):
    await ledger.set_people(ME, person("one", "telegram:333"), person("two", "slack:user:U3"))
    assert [await can_reach(ledger, name, bens_task) for name in ("one", "two")] == [False, False]


async def test_a_name_that_was_given_up_names_no_session(ledger, bens_task):
    await ledger.set_people(ME, RENAMED)
    with pytest.raises(NotFound):
        await ledger.read(lookup.find, "agent:main:direct:ben")
    with pytest.raises(Invalid, match="no person"):
        ledger.rules().people.checked_key("agent:main:direct:ben")


async def test_a_command_follows_a_rename_that_no_service_has_seen(ledger, bens_task):
    async with ClockedLedger(ledger.database) as command:
        command.use_people(ME, NEW_BEN, RENAMED)
        assert await shown(command, bens_task) == ("ben_k", "agent:main:direct:ben_k")
        newcomers = await command.new(requester=id_of(command, "ben"))
    await ledger.set_people(ME, NEW_BEN, RENAMED)
    assert await shown(ledger, newcomers) == ("ben", "agent:main:direct:ben")


async def test_the_owner_can_correct_a_mistyped_id(ledger):
    await ledger.set_people(person("me", "telegram:11"))
    task = await ledger.started()
    await ledger.set_people(person("me", "telegram:111"))
    await ledger.finish(task)
    await ledger.beat()
    assert await ledger.due() == ["telegram:111"]
