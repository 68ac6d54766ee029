"""What a chat sees of its work: the rows of its board, and what they wait for."""
