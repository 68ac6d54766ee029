"""The two databases. Only this package knows their dialects."""
