"""Durable records over several tasks."""
