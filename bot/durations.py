"""The client's parser of durations."""

from taskbell_client.durations import LONGEST, parse_duration

__all__ = ["LONGEST", "parse_duration"]
