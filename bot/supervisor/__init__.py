"""Run a command under a supervisor that reports on it."""
