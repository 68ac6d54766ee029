"""Hooks for coding agents in the user's own terminal."""
