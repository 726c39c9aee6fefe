"""The model behind the estimators, on tensors. `builder.py` trains what `sampler.py` runs."""
