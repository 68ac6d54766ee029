"""A flow's state, and the changes to it that the service does not have yet."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from taskbell_client.problems import warn_once
from taskbell_client.transport import Json

Change = Callable[[Json], Json]  # From the fields of a patch so far, to those that it adds.

# Fields that only the spool has. The first has the keys to set in whatever state the ledger has by then. The second
# has, for each key that must not overwrite another writer's value, the values that are known not to be another's.
STATE_UPDATE = "stateUpdate"
STATE_SEEN = "stateSeen"

_MAX_STATE_BYTES = 256 * 1024
_MAX_STATE_DEPTH = 60


def state_of(flow: Json) -> Json:
    state = flow.get("stateJson")
    return state if isinstance(state, dict) else {}


def setting(given: Mapping[str, Any] | Callable[[Json], Mapping[str, Any]]) -> Change:
    """The change that sets some keys, or those that a function gives."""
    fixed = given if callable(given) else copied(given)

    def change(fields: Json) -> Json:
        before, update, seen = fields["stateJson"], fields.get(STATE_UPDATE, {}), fields.get(STATE_SEEN, {})
        if callable(fixed):
            keys = copied(fixed(copied(before)))
            seen = {key: [before.get(key)] for key in keys if key not in update} | seen
        else:
            keys, seen = dict(fixed), {key: values for key, values in seen.items() if key not in fixed}
        return {"stateJson": copied(before | keys), STATE_UPDATE: update | keys, STATE_SEEN: seen}

    return change


def applied(changes: Iterable[Change], flow: Json) -> Json:
    fields: Json = {"stateJson": state_of(flow)}
    for change in changes:
        try:
            fields |= change(fields)
        except Exception as error:
            warn_once(f"An update does not fit what another writer made of the flow's state: {error!r}.")
    return fields


def for_patch(fields: Json) -> Json:
    return {name: value for name, value in fields.items() if name not in (STATE_UPDATE, STATE_SEEN)}


def for_spool(fields: Json, known: Json, unanswered: Json) -> Json:
    """Turn a patch's fields into what the spool can keep.

    A function cannot be kept on disk, so the keys that it gave stand in for it.

    `unanswered` has the fields of a patch that the service may or may not have taken.
    """
    sent = unanswered.get(STATE_UPDATE, {})
    seen = fields.get(STATE_SEEN, {}) | {key: [state_of(known).get(key), value] for key, value in sent.items()}
    return {name: value for name, value in fields.items() if name != "stateJson"} | {STATE_SEEN: seen}


def merged(spooled: Json, state: Json) -> tuple[Json, list[str]]:
    """The state with a spooled update set in it, and the keys left as they were since another writer changed them."""
    update, seen = spooled.get(STATE_UPDATE, {}), spooled.get(STATE_SEEN, {})
    theirs = [key for key in update if key in seen and state.get(key) not in seen[key]]
    return state | {key: value for key, value in update.items() if key not in theirs}, theirs


def copied(state: Mapping[str, Any]) -> Json:
    """Copy a state through JSON. Raises TypeError or ValueError for what the service would refuse."""
    text = json.dumps(dict(state), ensure_ascii=False, allow_nan=False, separators=(",", ":"))
    if len(text.encode()) > _MAX_STATE_BYTES:
        raise ValueError("A flow's state is limited to 256 KiB.")
    copy: Json = json.loads(text)
    if _depth(copy) > _MAX_STATE_DEPTH:
        raise ValueError(f"A flow's state is limited to {_MAX_STATE_DEPTH} levels of nesting.")
    return copy


def _depth(value: Any) -> int:
    if not isinstance(value, (dict, list)):
        return 0
    return 1 + max(map(_depth, value.values() if isinstance(value, dict) else value), default=0)
