"""How many hosts a target rate takes: the figures, what they assume, and how to measure them."""
