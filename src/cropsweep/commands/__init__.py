"""The commands' arguments and printing. Each calls a Python verb."""
