"""One module for each stage of `dvc.yaml`. Its `run` is what `disco stage <name>` calls."""
