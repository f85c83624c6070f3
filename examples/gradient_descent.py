"""Lesson 2. Gradient descent creeps towards the answer that Newton reaches in a few steps."""

import warnings

import matplotlib.pyplot as plt
import numpy as np

import logitkit as lk

X, y = lk.datasets.blobs()
X = (X - X.mean(axis=0)) / X.std(axis=0)  # gradient descent needs columns of like size

design = np.column_stack([np.ones(len(y)), X])  # a column of ones, for the intercept
coef = np.zeros(3)
costs = []
for _ in range(1000):
    p = 1 / (1 + np.exp(-design @ coef))
    costs.append(-np.mean(y * np.log(p) + (1 - y) * np.log(1 - p)))
    gradient = design.T @ (p - y) / len(y)
    coef -= 0.1 * gradient

with warnings.catch_warnings(action="ignore", category=lk.ConvergenceWarning):
    descent = lk.fit(X, y, solver=lk.GradientDescent(learning_rate=0.1, iterations=1000))
    bolder = lk.fit(X, y, solver=lk.GradientDescent(learning_rate=1.0, iterations=1000))
newton = lk.fit(X, y)
print("The loop and GradientDescent agree:", np.allclose(coef, descent.coef))

for name, model in [("Gradient descent", descent), ("Newton", newton)]:
    result = model.evaluate()
    print(
        f"{name}: {len(model.history)} iterations, cost {result.log_loss:.4f}, "
        f"accuracy {result.accuracy:.4f}, coefficients {model.coef.round(2).tolist()}"
    )

figure, (left, middle, right) = plt.subplots(1, 3, figsize=(13, 4.4), layout="constrained")
descent.plot.cost(ax=left, label="Learning rate 0.1")
bolder.plot.cost(ax=left, label="Learning rate 1").set_title("Cost of gradient descent", loc="left")
left.plot(range(1, 1001, 50), costs[::50], "o", color="black", fillstyle="none", label="The loop")
left.axhline(newton.evaluate().log_loss, color="black", linestyle=":", label="Newton's minimum")
left.legend()
for ax, name, model in [(middle, "Gradient descent", descent), (right, "Newton", newton)]:
    model.plot.boundary(X, y, thresholds=[0.1, 0.5, 0.9], ax=ax).set_title(name, loc="left")
figure.savefig("gradient_descent.png")
