"""The runner's way to stop marked processes."""

from taskbell_client.runner.orphans import stop

__all__ = ["stop"]
