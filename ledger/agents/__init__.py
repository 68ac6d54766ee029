"""What is true about agents: their sessions, their turns, and the events that they are asked to relay."""
