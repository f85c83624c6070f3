"""How rows were sampled, and what follows from it: variances, folds and bootstrap samples.

Each kind of sample is a subclass of `Sampling`, so no caller asks which kind it has, and `plan.py`
chooses the kind. A statistic is described by its *influence*: how far one more unit of each row's
weight would move it.
"""
