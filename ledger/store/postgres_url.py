"""Turn a PostgreSQL URL, as libpq and managed services write it, into the arguments of an asyncpg connection."""

import os
import ssl
from typing import Any
from urllib.parse import parse_qsl, urlencode

from ledger.errors import Unavailable

# Its own message may quote a part of the password.
UNREADABLE = "The PostgreSQL URL cannot be read. Check its port, and percent-encode its password."

_CONNECT_SECONDS = 5
# These only tune the connection, and the store notices a dead one by itself.
_IGNORED = (
    *("keepalives", "keepalives_idle", "keepalives_interval", "keepalives_count", "tcp_user_timeout"),
    *("fallback_application_name", "load_balance_hosts", "sslcompression", "sslsni", "client_encoding"),
)
# Security options that asyncpg lacks, each with the values that ask for nothing more than it does.
_LACKING = {
    "gssencmode": ("disable", "prefer"),
    "gssdelegation": ("0",),
    "sslcertmode": ("allow",),
    "channel_binding": ("disable", "prefer"),
    **dict.fromkeys(("require_auth", "requirepeer", "requiressl", "sslcrldir", "hostaddr"), ()),
}
_TLS_OPTIONS = ("sslcrl", "ssl_min_protocol_version", "ssl_max_protocol_version")


class BadUrl(Unavailable):
    """The URL itself must be corrected."""


def connect_arguments(url: str) -> dict[str, Any]:
    """Parse a URL. Raises `BadUrl`, naming the option, where the connection would be less safe than the URL asks."""
    base, _, query = url.partition("?")
    options = {name: value for name, value in parse_qsl(query) if name not in _IGNORED}
    arguments: dict[str, Any] = {"timeout": _timeout(options.pop("connect_timeout", "0"))}
    if requires_channel_binding(url):
        # asyncpg cannot bind the login to the TLS channel. A checked certificate keeps out the same attacker.
        del options["channel_binding"]
        options |= {"sslmode": "verify-full", "sslrootcert": _root_certificates(options) or "system"}
    for name, harmless in _LACKING.items():
        if name in options and options.pop(name) not in harmless:
            raise BadUrl(f"Taskbell cannot honour `{name}` in the PostgreSQL URL. Try sslmode=verify-full.")
    if _root_certificates(options) == "system":
        arguments["ssl"] = _system_trust(options)
    return arguments | {"dsn": f"{base}?{urlencode(options)}" if options else base}


def requires_channel_binding(url: str) -> bool:
    return ("channel_binding", "require") in parse_qsl(url.partition("?")[2])


def _root_certificates(options: dict[str, str]) -> str | None:
    return options.get("sslrootcert") or os.environ.get("PGSSLROOTCERT")


def _timeout(written: str) -> int:
    if not written.isdecimal():
        raise BadUrl("`connect_timeout` in the PostgreSQL URL must be a whole number of seconds.")
    return int(written) or _CONNECT_SECONDS


def _system_trust(options: dict[str, str]) -> ssl.SSLContext:
    import truststore

    if options.get("sslmode", "verify-full") != "verify-full":
        raise BadUrl("`sslrootcert=system` in the PostgreSQL URL needs sslmode=verify-full, as it does in psql.")
    for name in options.keys() & _TLS_OPTIONS:
        raise BadUrl(f"Taskbell cannot honour `{name}` in the PostgreSQL URL with the system's certificates.")
    context = truststore.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    if "sslcert" in options:
        context.load_cert_chain(options["sslcert"], options.get("sslkey"), options.get("sslpassword"))
    return context
