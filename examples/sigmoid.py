"""Lesson 1. A logistic model is a straight line in the log-odds."""

import matplotlib.pyplot as plt
import numpy as np

import logitkit as lk

model = lk.fit("I(species == 'Gentoo') ~ body_mass_g", lk.datasets.penguins())

mass = np.arange(3000, 6001, 100)
log_odds = model.decision_function({"body_mass_g": mass})
odds = np.exp(log_odds)
probability = odds / (1 + odds)  # the sigmoid of the log-odds, and what predict_proba returns
print(f"Every 100 g multiplies the odds of being a Gentoo by {odds[1] / odds[0]:.2f}.")

figure, axes = plt.subplots(1, 3, figsize=(11, 3.4), layout="constrained")
titles = ["Log-odds: equal steps add", "Odds: equal steps multiply", "Probability: the sigmoid"]
for ax, values, title in zip(axes, [log_odds, odds, probability], titles, strict=True):
    ax.plot(mass, values, marker=".")
    ax.set(title=title, xlabel="Body mass (g)")
figure.savefig("sigmoid.png")
