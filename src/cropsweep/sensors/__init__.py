"""Arithmetic on what plant sensors measure, and readers for their frames."""
