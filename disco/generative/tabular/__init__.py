"""The parts of `DiscoRegressor` and `DiscoClassifier`: `assembly` trains what `sampler` runs."""
