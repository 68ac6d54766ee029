"""The HTTP API, its metrics, and the Control UI."""
