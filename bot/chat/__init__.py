"""Chat commands, who may use them, and the cards that answer them."""
