"""Seeds, sweeps, devices, checkpoints and records: written once, for every algorithm."""
