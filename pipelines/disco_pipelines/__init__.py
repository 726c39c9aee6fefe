"""The experiments of disco-nets, and the engine that runs them."""
