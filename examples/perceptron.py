"""Lesson 4. The perceptron needs a gap between the classes; logistic regression does not."""

import matplotlib.pyplot as plt
import numpy as np

import logitkit as lk
from logitkit.baselines import perceptron

rng = np.random.default_rng(0)
y = np.repeat([0, 1], 100)
noise = rng.normal(size=(200, 2))
apart, mixed = noise + 4.5 * y[:, None], noise + 1.5 * y[:, None]

settled = perceptron(apart, y)
restless = [perceptron(mixed, y, epochs=30, seed=seed) for seed in range(5)]  # five row orders
logistic = lk.fit(mixed, y)
print("Perceptrons:", [one.evaluate().accuracy for one in restless])
print("Logistic regression:", logistic.evaluate().accuracy)

figure, (left, middle, right) = plt.subplots(1, 3, figsize=(13, 4.4), layout="constrained")
left.plot(restless[0].history["mistakes"], marker=".", label="Overlapping classes")
left.plot(settled.history["mistakes"], marker=".", label="Classes with a gap")
left.set(xlabel="Epoch", ylabel="Mistakes")
left.set_title("The perceptron's mistakes", loc="left")
left.legend()

restless[0].plot.boundary(mixed, y, ax=middle)
for other in restless[1:]:
    constant, across, up = other.coef
    ends = np.array(middle.get_xlim())
    middle.plot(ends, -(constant + across * ends) / up, color="black", linewidth=1.2)
middle.set_title("Five row orders, five perceptrons", loc="left")
logistic.plot.boundary(mixed, y, thresholds=[0.1, 0.5, 0.9], ax=right)
right.set_title("One logistic regression", loc="left")
figure.savefig("perceptron.png")
