"""The records of agents: their sessions, their turns, and the events that they relay."""
