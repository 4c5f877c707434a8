"""From labelled images to trained models, comparisons and a report."""
