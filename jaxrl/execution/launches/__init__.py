"""Rewrite a function so that an accelerator launches fewer kernels. The values stay the same, to rounding.

With small arrays, a launch costs more than the work in it. XLA joins elementwise operations into one
kernel, but each product, reduction and scatter starts another, as does each array that a loop writes.
Working on the jaxpr keeps the learners plain, and gives users' own code the same speed.
"""

from jaxrl.execution.launches.rewriting import with_fewer_launches

__all__ = ["with_fewer_launches"]
