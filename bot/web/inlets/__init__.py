"""The HTTP calls that carry a secret of their own in place of a token: pings and CI webhooks."""
