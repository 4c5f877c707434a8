"""From a job to its trials, and carrying out one trial."""
