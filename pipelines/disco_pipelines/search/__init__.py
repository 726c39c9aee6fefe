"""Decides which trials to train, and selects each row's best. No other package imports Optuna."""
