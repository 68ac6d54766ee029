"""Pagers, mail and the other services that Apprise can send to."""
