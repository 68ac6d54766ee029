"""Forms: the values that a person is asked for, and what they have filled in so far."""
