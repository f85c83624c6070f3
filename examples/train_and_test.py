"""Lesson 7. Judge a model on rows that it has not seen, and choose its threshold for the job."""

import matplotlib.pyplot as plt
import numpy as np

import logitkit as lk

# Only the first three of 40 columns have anything to do with y.
rng = np.random.default_rng(0)
X = rng.normal(size=(1000, 40))
y = (X[:, :3].sum(axis=1) + rng.logistic(size=1000) > 0).astype(int)
X_train, X_test, y_train, y_test = lk.split(X, y, test_size=0.85)

counts = np.arange(1, 41)
models = [lk.fit(X_train[:, :count], y_train) for count in counts]
train = [model.evaluate() for model in models]
test = [model.evaluate(X_test[:, :n], y_test) for n, model in zip(counts, models, strict=True)]

# Cross-validation chooses the penalty from the training rows alone.
lasso = lk.cross_validate(X_train, y_train, alphas=20).model
rescued = lasso.evaluate(X_test, y_test)

# The threshold is chosen on the training rows too: the test rows are only for judging.
model = models[2]
threshold = model.choose_threshold(recall=0.95)
usual, cautious = test[2], model.with_threshold(threshold).evaluate(X_test[:, :3], y_test)
for cut, result in [(0.5, usual), (threshold, cautious)]:
    print(f"Threshold {cut:.2f}: recall {result.recall:.2f}, precision {result.precision:.2f}")

figure, (left, middle, right) = plt.subplots(1, 3, figsize=(13, 4.4), layout="constrained")
for ax, measure, title in [(left, "accuracy", "Accuracy"), (middle, "log_loss", "Log-loss")]:
    for name, results in [("Training rows", train), ("Test rows", test)]:
        ax.plot(counts, [getattr(result, measure) for result in results], marker=".", label=name)
    ax.plot(40, getattr(rescued, measure), "*", color="black", markersize=11, label="Lasso, test")
    ax.set(xlabel="Columns used")
    ax.set_title(title, loc="left")
    ax.legend()

curve = usual.curve.query("threshold <= 1")
right.plot(curve["threshold"], curve["recall"], color="C2", label="Recall")
right.plot(curve["threshold"], curve["precision"], color="C4", label="Precision")
for cut, name in [(0.5, " Default"), (threshold, " Chosen")]:
    right.axvline(cut, color="black", linestyle=":")
    right.text(cut, 0.3, name)
right.set(xlabel="Threshold", xlim=(0, 1), ylim=(0, 1.02))
right.set_title("Three columns, on the test rows", loc="left")
right.legend(loc="lower center", bbox_to_anchor=(0.7, 0))
figure.savefig("train_and_test.png")
