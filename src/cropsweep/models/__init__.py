"""The networks, and the table from name to factory."""
