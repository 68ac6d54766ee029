"""A person keeps their work whatever they are called, and nobody else gets it."""

import pytest

from ledger.errors import Invalid, NotFound
from ledger.people import tokens
from ledger.tasks import lookup
from ledger.tasks.lookup import Reach
from tests.support.ledgers import ME, Desk, person

BEN = person("ben", "telegram:333", "slack:user:U3")
NEW_BEN = person("ben", "telegram:444")
RENAMED = person("ben_k", "telegram:333")


@pytest.fixture
async def bens_task(desk):
    await desk.set_people(ME, BEN)
    return await desk.started(requester=id_of(desk, "ben"))


def id_of(desk, name):
    return desk.rules().people.require(name).id


async def shown(desk, task):
    values = (await desk.fresh(task)).to_json(desk.rules().people)
    return values["requestedBy"], values["ownerKey"]


async def can_reach(desk, name, task):
    people = desk.rules().people
    reach = Reach.of_chat(people.session_at(people.require(name).ids[0]), dm_of=id_of(desk, name))
    try:
        return bool(await desk.read(lookup.find, task.task_id, reach))
    except NotFound:
        return False


async def test_a_rename_and_a_newcomer_to_the_old_name_in_one_edit(desk, bens_task):
    await desk.set_people(ME, NEW_BEN, RENAMED)
    await desk.finish(bens_task)
    await desk.beat()
    assert await desk.due() == ["telegram:333"]
    assert await shown(desk, bens_task) == ("ben_k", "agent:main:direct:ben_k")
    assert (await can_reach(desk, "ben_k", bens_task), await can_reach(desk, "ben", bens_task)) == (True, False)
    newcomers = await desk.new(requester=id_of(desk, "ben"))
    assert (await desk.read(lookup.find, "agent:main:direct:ben")).task_id == newcomers.task_id
    assert (await desk.read(lookup.find, "agent:main:direct:ben_k")).task_id == bens_task.task_id


@pytest.mark.parametrize("removed_first", [True, False])
async def test_a_newcomer_to_a_removed_persons_name_inherits_nothing(desk, bens_task, removed_first):
    secret = await desk.write(tokens.add, "ci", "ben", [])
    if removed_first:
        await desk.set_people(ME)
    await desk.set_people(ME, NEW_BEN)
    await desk.finish(bens_task)
    await desk.beat()
    assert (await desk.due(), await can_reach(desk, "ben", bens_task)) == ([], False)
    assert await desk.read(tokens.identify, secret) is None
    name, key = await shown(desk, bens_task)
    assert (name, (await desk.read(lookup.find, key)).task_id) == ("ben (removed)", bens_task.task_id)


async def test_two_people_can_swap_names(desk, bens_task):
    await desk.set_people(ME, BEN, person("cy", "telegram:555"))
    await desk.set_people(ME, person("cy", "telegram:333"), person("ben", "telegram:555"))
    assert await shown(desk, bens_task) == ("cy", "agent:main:direct:cy")


async def test_someone_who_is_added_again_is_recognised(desk, bens_task):
    await desk.set_people(ME)
    await desk.set_people(ME, RENAMED)
    assert await can_reach(desk, "ben_k", bens_task)


async def test_ids_that_are_split_between_two_new_names_give_the_work_to_neither(desk, bens_task):
    await desk.set_people(ME, person("one", "telegram:333"), person("two", "slack:user:U3"))
    assert [await can_reach(desk, name, bens_task) for name in ("one", "two")] == [False, False]


async def test_a_name_that_was_given_up_names_no_session(desk, bens_task):
    await desk.set_people(ME, RENAMED)
    with pytest.raises(NotFound):
        await desk.read(lookup.find, "agent:main:direct:ben")
    with pytest.raises(Invalid, match="no person"):
        desk.rules().people.checked_key("agent:main:direct:ben")


async def test_a_command_follows_a_rename_that_no_service_has_seen(desk, bens_task):
    async with Desk(desk.database) as command:
        command.use_people(ME, NEW_BEN, RENAMED)
        assert await shown(command, bens_task) == ("ben_k", "agent:main:direct:ben_k")
        newcomers = await command.new(requester=id_of(command, "ben"))
    await desk.set_people(ME, NEW_BEN, RENAMED)
    assert await shown(desk, newcomers) == ("ben", "agent:main:direct:ben")


async def test_the_owner_can_correct_a_mistyped_id(desk):
    await desk.set_people(person("me", "telegram:11"))
    task = await desk.started()
    await desk.set_people(person("me", "telegram:111"))
    await desk.finish(task)
    await desk.beat()
    assert await desk.due() == ["telegram:111"]
