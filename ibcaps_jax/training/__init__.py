"""The pure step, the loop round it, and what the loop saves."""
