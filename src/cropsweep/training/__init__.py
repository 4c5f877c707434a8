"""The one training loop, its checkpoints, and the device and precision policy."""
