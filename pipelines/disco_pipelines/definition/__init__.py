"""What an experiment supplies: trials, rows, tables and claims. `api` exports it."""
