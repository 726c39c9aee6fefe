"""What the pipeline stores, and where: settings, trials, per-example results and tables."""
