"""Train a classifier of handwritten digits that is written in plain NumPy."""

import argparse
import time

import numpy as np
from sklearn.datasets import load_digits
from tqdm import trange

import srcad


def predict(params, images):
    hidden = np.tanh(images @ params["w1"] + params["b1"])
    return hidden @ params["w2"] + params["b2"]


def loss(params, images, labels):
    logits = predict(params, images)
    logits -= np.max(logits, axis=1, keepdims=True)
    normaliser = np.log(np.sum(np.exp(logits), axis=1))
    return np.mean(normaliser - logits[np.arange(len(labels)), labels])


def initial_parameters(rng, hidden=64):
    return {
        "w1": rng.normal(size=(64, hidden)) / 8,
        "b1": np.zeros(hidden),
        "w2": rng.normal(size=(hidden, 10)) / np.sqrt(hidden),
        "b2": np.zeros(10),
    }


def show_adjoint(step, *args, lines=16):
    imports, adjoint, *helpers = step.source(*args).split("\n\n\n")
    print(f"The last {lines} lines of the generated adjoint:\n")
    print("\n".join(adjoint.splitlines()[-lines:]), end="\n\n")


def main(epochs=40, batch_size=64, learning_rate=0.1, momentum=0.9):
    rng = np.random.default_rng(0)
    digits = load_digits()
    images, labels = digits.data / 16, digits.target
    held_back, training = np.split(rng.permutation(len(labels)), [360])

    params = initial_parameters(rng)
    step = srcad.value_and_grad(loss)
    first = images[:batch_size], labels[:batch_size]
    show_adjoint(step, params, *first)
    print(srcad.check(loss, params, *first))
    step(params, *first)  # compiles, so that the timing below leaves that out

    velocity = {name: np.zeros_like(value) for name, value in params.items()}
    seconds = []
    for _ in (progress := trange(epochs, desc="training", unit="epoch")):
        for batch in np.array_split(rng.permutation(training), len(training) // batch_size):
            data = images[batch], labels[batch]
            start = time.perf_counter()
            value, gradient = step(params, *data)
            seconds.append(time.perf_counter() - start)
            for name in params:
                velocity[name] = momentum * velocity[name] - learning_rate * gradient[name]
                params[name] += velocity[name]
        progress.set_postfix(loss=f"{value:.4f}")

    accuracy = np.mean(predict(params, images[held_back]).argmax(axis=1) == labels[held_back])
    backend = step.explain(params, *first).backend
    print(f"Accuracy on {len(held_back)} held-back digits: {accuracy:.1%}")
    print(f"Time per gradient: {1e6 * np.median(seconds):.0f} µs on the {backend!r} back end")
    return accuracy


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--epochs", type=int, default=40)
    main(**vars(parser.parse_args()))
