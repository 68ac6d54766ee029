"""Notices, the messages that carry them, and where each goes."""
