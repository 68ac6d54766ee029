"""Schedules, their slots, and the history of their runs."""
