import pytest

from ledger.flows import managed
from tests.ledger.test_flows import managed_flow, on_fresh


async def test_a_writers_patch_is_applied_once_whoever_has_written_since(ledger):
    flow = await managed_flow(ledger)
    await on_fresh(ledger, managed.patch, flow, 0, {"state_json": "mine"}, "me")
    await on_fresh(ledger, managed.patch, flow, 1, {"state_json": "theirs"}, "rival")
    repeated = await on_fresh(ledger, managed.patch, flow, 0, {"state_json": "mine"}, "me")
    assert (repeated.revision, repeated.state) == (2, "theirs")
    with pytest.raises(managed.Stale):
        await on_fresh(ledger, managed.patch, flow, 1, {"state_json": "late"}, "me")
    assert (await on_fresh(ledger, managed.patch, flow, 2, {"state_json": "next"}, "me")).state == "next"
