"""Runs a command and reports it as a task. It uses only the standard library of Python 3.9."""
