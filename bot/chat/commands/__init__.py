"""The `/tasks` commands."""
