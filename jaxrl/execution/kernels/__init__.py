"""Triton kernels, generated from the JAX functions that XLA would otherwise run.

Triton itself is imported only when a kernel is launched.
"""
