"""Ties a result that is passed around, such as a validation, to the fit that it is of."""

import hashlib
import json

import numpy as np

from logitkit.fitted.fitted import Fitted


def fingerprint(fitted: Fitted) -> str:
    """A digest of the fit itself, which neither saving nor a rule for decisions changes."""
    predictor = fitted.predictor
    described = predictor.names, list(map(str, fitted.family.classes)), fitted.facts.nobs
    numbers = np.append(predictor.coef, predictor.cutpoints).tolist()
    return hashlib.sha256(json.dumps([*described, numbers]).encode()).hexdigest()
