"""The experiments of disco-nets, and the pipeline that runs them. `api` is its public part."""

import atexit
import gc

# Every stage and worker loads a million objects of torch, Ray and MLflow, none of them garbage.
# Full collections over these, during the imports and at exit, would nearly double its fixed cost.
gc.set_threshold(*gc.get_threshold()[:2], 1000)
atexit.register(gc.freeze)
