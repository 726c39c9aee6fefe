"""What the experiments with deep structured models share."""
