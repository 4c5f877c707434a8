"""Per task: batch → loss, outputs → predictions, predictions → metrics."""
