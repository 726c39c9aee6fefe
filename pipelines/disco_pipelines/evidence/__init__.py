"""Per-example results, and the tables that are made from them."""
