"""Environments that step in Python or C++, on the host. Nothing here imports JAX, so a worker starts fast.

`sources` reads a user's object, `groups` steps copies of it, `workers` spreads those over the cores, and
`pools` keeps the ones that a compiled program is using.
"""
