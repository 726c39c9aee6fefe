"""What every experiment shares: settings, sources, the trial store, search and tracking."""
