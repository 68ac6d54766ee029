"""Checks: the standing record of each piece of recurring work, and the alerts about it."""
