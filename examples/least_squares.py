"""Lesson 3. Least squares treats labels as quantities, and they are not."""

import matplotlib.pyplot as plt
import numpy as np

import logitkit as lk
from logitkit.baselines import least_squares

rng = np.random.default_rng(4)

# Two classes, and then one more row, far out on the correct side of the boundary.
y = np.repeat([0, 1], 30)
X = rng.normal(size=(60, 2)) + np.array([[0, 0], [3, 0]])[y]
X_far, y_far = np.vstack([X, [60, 20]]), np.append(y, 1)
two_classes = {
    "Least squares": least_squares(X, y),
    "Least squares, with a far row": least_squares(X_far, y_far),
    "Logistic, with or without it": lk.fit(X_far, y_far),
}

# Three classes in a row, and then the same rows with the numbers 1 and 2 swapped.
numbers = np.repeat([0, 1, 2], 30)
points = rng.normal(size=(90, 2)) + np.array([[0, 0], [3, 0], [6, 0]])[numbers]
swapped = np.array([0, 2, 1])[numbers]
three_classes = {
    "Least squares": (least_squares(points, numbers), numbers),
    "Least squares, renumbered": (least_squares(points, swapped), swapped),
    "Logistic, either way": (lk.fit(points, swapped), swapped),
}

figure, (top, bottom) = plt.subplots(2, 3, figsize=(13, 8), layout="constrained")
for ax, (name, model) in zip(top, two_classes.items(), strict=True):
    model.plot.boundary(X, y, ax=ax)
    ax.set_title(f"{name}: {model.evaluate(X, y).accuracy:.0%} right", loc="left")
for ax, (name, (model, labels)) in zip(bottom, three_classes.items(), strict=True):
    model.plot.boundary(points, labels, ax=ax)
    ax.set_title(f"{name}: {model.evaluate().accuracy:.0%} right", loc="left")
figure.savefig("least_squares.png")
