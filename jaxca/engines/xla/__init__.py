"""The engines that run through XLA, and the drivers that take them through time."""
