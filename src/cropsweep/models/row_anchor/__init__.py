"""The row-anchor detector."""
