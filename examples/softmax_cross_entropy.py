"""A softmax cross-entropy that is stable at logits of ±1000, accumulated over mini-batches."""

import numpy as np
from scipy.special import softmax

import srcad


def cross_entropy(logits, labels):
    shifted = logits - np.max(logits, axis=1, keepdims=True)
    normaliser = np.log(np.sum(np.exp(shifted), axis=1))
    return np.sum(normaliser - shifted[np.arange(len(labels)), labels])


def classifier_loss(weights, features, labels):
    return cross_entropy(features @ weights, labels)


def main(samples=1000, classes=6, batch_size=128):
    rng = np.random.default_rng(0)
    labels = rng.integers(0, classes, samples)
    one_hot = np.eye(classes)[labels]

    logits = rng.choice([-1000.0, 1000.0], (samples, classes)) + rng.normal(size=(samples, classes))
    gradient = srcad.grad(cross_entropy)(logits, labels)
    extreme_error = np.max(np.abs(gradient - (softmax(logits, axis=1) - one_hot)))
    print(f"At logits of ±1000 the gradient is softmax minus one-hot to within {extreme_error:.1e}")

    # `accumulate` adds each batch's gradient into `total`, and returns the batch's loss.
    features, weights = rng.normal(size=(samples, 8)), 300 * rng.normal(size=(8, classes))
    step, total, loss = srcad.grad(classifier_loss), np.zeros_like(weights), 0.0
    for start in range(0, samples, batch_size):
        batch = slice(start, start + batch_size)
        loss += step.accumulate(total, weights, features[batch], labels[batch])
    expected = features.T @ (softmax(features @ weights, axis=1) - one_hot)
    batch_error = np.max(np.abs(total - expected))
    print(f"Mean loss {loss / samples:.1f}; the batches' sum is right to within {batch_error:.1e}")
    return extreme_error, batch_error


if __name__ == "__main__":
    main()
