"""Declared, checked values. Nothing here imports JAX, so a command can show its flags at once."""
