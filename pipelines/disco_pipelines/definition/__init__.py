"""What an experiment supplies: data, trials, rows, tables and claims. `api` exports it."""
