"""Carries out jobs: their queue, the workers that each gets, and the training of one trial.

`executor` works the `queue` off in this process, and `runner` trains a trial. With Ray,
`cluster.executor` takes the place of the first.
"""
