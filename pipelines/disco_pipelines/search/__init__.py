"""Decides which trial comes next, and trains one. It uses Optuna, but not Ray."""
