"""Reading, auditing, splitting, packing and augmenting labelled images."""
