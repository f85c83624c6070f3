"""Lesson 5. No line cuts a middle class from the rest, but softmax does not need one."""

import matplotlib.pyplot as plt
import numpy as np

import logitkit as lk

rng = np.random.default_rng(0)
places = np.repeat([0, 1, 2], 150)
X = rng.normal(size=(450, 2)) + np.array([[-2.5, 0], [0, 0], [2.5, 0]])[places]
y = np.array(["left", "middle", "right"])[places]

models = {"One-vs-rest": lk.fit(X, y, family="one-vs-rest"), "Softmax": lk.fit(X, y)}

figure, (*panels, last) = plt.subplots(1, 3, figsize=(13, 4.4), layout="constrained")
across = np.column_stack([np.linspace(-5, 5, 101), np.zeros(101)])
for ax, (name, model) in zip(panels, models.items(), strict=True):
    model.plot.boundary(X, y, ax=ax)
    ax.set_title(f"{name}: log-loss {model.evaluate().log_loss:.2f}", loc="left")
    last.plot(across[:, 0], model.predict_proba(across)[:, 1], label=name)

density = np.exp(-((across[:, :1] - [-2.5, 0, 2.5]) ** 2) / 2)
truth = density[:, 1] / density.sum(axis=1)
last.plot(across[:, 0], truth, color="black", linestyle=":", label="Truth")
last.set(xlabel="x0", ylim=(0, 1))
last.set_title("Probability of the middle class", loc="left")
last.legend()
figure.savefig("one_vs_rest.png")
