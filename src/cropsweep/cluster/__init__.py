"""Ray Tune and Ray Train: the only code that imports Ray."""
