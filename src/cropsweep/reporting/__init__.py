"""Statistics, tables, figures and pages, made from OUT and nothing else."""
