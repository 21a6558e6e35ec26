"""Throughput on the user's own hardware, and the trial that the fused kernels must pass there."""
