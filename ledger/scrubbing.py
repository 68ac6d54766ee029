"""The client's masking."""

from taskbell_client.scrubbing import Scrubber, printable

__all__ = ["Scrubber", "printable"]
