"""Lesson 6. When a line separates the classes, no finite slope is best."""

import warnings

import matplotlib.pyplot as plt
import numpy as np

import logitkit as lk

x = np.array([-3, -2, -1.5, -0.5, 0.5, 1, 2, 3])
y = (x > 0).astype(int)

iterations = [3, 10, 30, 100, 300, 1000, 3000]
with warnings.catch_warnings(action="ignore", category=lk.SeparationWarning):
    limit = lk.fit(x, y)
    descents = [lk.fit(x, y, solver=lk.GradientDescent(1.0, count)) for count in iterations]
slopes = [model.coef["x0"] for model in descents]
print(f"Separation is {limit.separation.kind}, and the slope is {limit.coef['x0']}.")

remedies = {
    "Ridge": lk.fit(x, y, penalty=lk.Ridge(0.01)),
    "Cauchy prior": lk.fit(x, y, penalty=lk.StudentTPrior()),
    "Firth": lk.fit(x, y, penalty=lk.Firth()),
}

figure, (left, right) = plt.subplots(1, 2, figsize=(11, 4), layout="constrained")
left.semilogx(iterations, slopes, marker="o", color="black")
left.set(title="The slope grows without end", xlabel="Iterations of descent", ylabel="Slope")
grid = np.linspace(-3.2, 3.2, 641)
right.plot(grid, limit.predict_proba(grid)[:, 1], color="black", label="No penalty: slope ∞")
for name, model in remedies.items():
    right.plot(grid, model.predict_proba(grid)[:, 1], label=f"{name}: {model.coef['x0']:.2f}")
right.plot(x, y, "o", color="black")
right.set(title="Three ways to keep it finite", xlabel="x", ylabel="Probability")
right.legend()
figure.savefig("separation.png")
