"""Discord's JSON objects, with the fields that discord.py insists on."""

GUILD_ID = "9000"
BOT_ROLE_ID, OTHER_ROLE_ID = "9001", "9002"
_LONG_AGO = "2024-01-01T00:00:00+00:00"


def user(user_id, name=None, **fields):
    return {"id": str(user_id), "username": name or f"user{user_id}", "discriminator": "0", "avatar": None, **fields}


def member(user_id):
    return {"user": user(user_id), "roles": [], "joined_at": _LONG_AGO, "flags": 0}


def guild(bot):
    """The server, with the role that Discord makes for a bot that joins it."""
    roles = [
        {"id": GUILD_ID, "name": "@everyone"},
        {"id": BOT_ROLE_ID, "name": bot["username"], "managed": True, "tags": {"bot_id": bot["id"]}},
        {"id": OTHER_ROLE_ID, "name": "another bot", "managed": True, "tags": {"bot_id": "77"}},
    ]
    return {"id": GUILD_ID, "name": "Server", "unavailable": False, "roles": roles}


def application(application_id, endpoint):
    facts = {"name": "Taskbell", "description": "", "icon": None, "owner": user(1), "verify_key": "key"}
    settings = {"bot_public": False, "bot_require_code_grant": False, "interactions_endpoint_url": endpoint}
    return {"id": application_id} | facts | settings


def dm_channel(channel_id, user_id):
    return {"id": channel_id, "type": 1, "recipients": [user(user_id)]}


def guild_channel(channel_id, parent_id):
    channel = {"id": channel_id, "guild_id": GUILD_ID, "name": f"channel-{channel_id}"}
    if parent_id is None:
        return channel | {"type": 0, "position": 0, "permission_overwrites": []}
    metadata = {"archived": False, "auto_archive_duration": 1440, "archive_timestamp": _LONG_AGO}
    counts = {"message_count": 0, "member_count": 0}
    return channel | counts | {"type": 11, "parent_id": parent_id, "owner_id": "1", "thread_metadata": metadata}


def message(message_id, channel_id, author, body):
    return {
        "id": message_id,
        "channel_id": channel_id,
        "author": author,
        "type": 0,
        "content": body.get("content") or "",
        "embeds": body.get("embeds") or [],
        "components": body.get("components") or [],
        "timestamp": _LONG_AGO,
        "edited_timestamp": None,
        "attachments": [],
        "mentions": [],
        "mention_roles": [],
        "mention_everyone": False,
        "pinned": False,
        "tts": False,
    }
