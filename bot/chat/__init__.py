"""Receive chat messages, and answer commands and buttons."""
