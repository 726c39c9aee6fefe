"""The stages of `dvc.yaml`, which are `fingerprint`, `data` and `run`, and the parts of `run`."""
