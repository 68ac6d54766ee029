"""Slack, over Socket Mode with Bolt."""
