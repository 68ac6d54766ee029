"""The runner's facts about this machine's processes."""

from taskbell_client.runner.processes import caller_environment, is_alive

__all__ = ["caller_environment", "is_alive"]
