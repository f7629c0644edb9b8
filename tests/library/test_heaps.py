"""`heapq` leaves its items where CPython does, and passes derivatives through them."""

import heapq

import numpy as np

import srcad

X = np.array([0.3, 0.9, 0.5, 1.4, 0.7, 1.1, 0.2])


def reordered(x):
    heap = list(x)
    heapq.heapify(heap)
    heapq.heappush(heap, x[0] / 2)
    taken = [heapq.heappushpop(heap, x[1] / 2), heapq.heapreplace(heap, 2 * x[3])]
    return np.array([*taken, heapq.heappop(heap), *heap])


def shortest_paths(x):
    lengths = np.abs(np.subtract.outer(x, x)) ** 2 + 0.01
    distances, frontier = np.full(len(x), np.inf), [(0.0, 0)]
    distances[0] = 0.0
    while frontier:
        distance, here = heapq.heappop(frontier)
        for there in range(len(x)):
            if distance + lengths[here, there] < distances[there]:
                distances[there] = distance + lengths[here, there]
                heapq.heappush(frontier, (distances[there], there))
    return distances @ distances


def test_items_end_up_where_python_puts_them():
    np.testing.assert_array_equal(srcad.jit(reordered, backend="numpy")(X), reordered(X))


def test_dijkstra_s_distances_have_the_gradient_of_their_paths():
    steps = 1e-6 * np.eye(len(X))
    wanted = [(shortest_paths(X + h) - shortest_paths(X - h)) / 2e-6 for h in steps]
    gradient = srcad.grad(shortest_paths, backend="numpy")(X)
    np.testing.assert_allclose(gradient, wanted, rtol=1e-6, atol=1e-9)
