"""Scenarios with custom rules and with caches."""

import functools

import numpy as np
from worlds import State, World, opaque, refused, right, with_rule

import srcad


@right
def rule_over_an_output_argument():
    fill = opaque("def f(t, out):\n out[:] = t * t")

    def square(t):
        out = np.zeros(3)
        fill(t, out)
        return out

    with_rule(square, lambda t: 2 * t)
    return World(lambda x: np.sum(square(x) ** 2))


@right
def rule_over_a_captured_output():
    fill, out = opaque("def f(t, out):\n out[:] = t * t"), np.zeros(3)

    def square(t):
        fill(t, out)
        return out.copy()

    with_rule(square, lambda t: 2 * t)
    return World(lambda x: np.sum(square(x) ** 2))


@right
def rule_over_a_reused_buffer():
    square = opaque("def f(t):\n out[:] = t * t\n return out", out=np.zeros(3))
    with_rule(square, lambda t: 2 * t)
    return World(lambda x: square(x).copy() @ square(2 * x))


@right
def rule_that_reads_what_its_function_kept():
    state = State(last=None)

    def total(t):
        state.last = np.exp(t)
        return np.sum(state.last)

    with_rule(total, lambda t: state.last)
    return World(lambda x: total(x) + total(2 * x))


@right
def rule_over_a_counter():
    state = State(calls=0)

    def square(t):
        state.calls += 1
        return t * t

    with_rule(square, lambda t: 2 * t)
    return World(lambda x: square(x[0]) * state.calls, state=state)


@right
def rule_over_opaque_code_with_settings():
    state = State(calls=0, gain=1.0)
    scaled = opaque("def f(t):\n state.calls += 1\n return state.gain * t", state=state)
    with_rule(scaled, lambda t: state.gain)

    def f(x):
        state.gain += 1
        return scaled(x[0]) * state.calls

    return World(f, state=state)


@right
def rule_whose_array_is_written_later():
    def f(x):
        weights = np.ones(3)

        def energy(t):
            return np.sum(weights * t * t)

        @srcad.defvjp(energy)
        def _(d_out, out, t):
            return (2 * d_out * weights * t,)

        first = energy(x)
        weights *= 2
        return first + energy(x)

    return World(f)


@refused("leaves in an object")
def rule_with_a_plain_object_for_a_result():
    def boxed(t):
        return State(value=t * t)

    srcad.defvjp(boxed)(lambda d_out, out, t: (None,))
    return World(lambda x: boxed(x[0]).value)


@right
def cache_with_a_counter_and_a_differentiated_key():
    state = State(misses=0)

    @functools.cache
    def square(t):
        state.misses += 1
        return t * t

    return World(lambda x: square(x[0]) + square(x[0]) * x[1], state=state)


@right
def cached_array_that_the_function_changes():
    kernel, width = functools.cache(lambda s: s * np.ones(3)), np.array([0.5])

    def f(x):
        weights = kernel(width[0])
        weights *= 2
        return kernel(width[0]) @ x

    return World(f)


@right
def cached_object_that_its_user_changes():
    model, width = functools.cache(lambda s: State(gain=s)), np.array([0.5])
    return World(lambda x: model(width[0]).gain * x[0], lambda: setattr(model(0.5), "gain", 7.0))


@right
def cached_method_with_a_stale_answer():
    class Model:
        gain = 2.0

        @functools.lru_cache  # noqa: B019
        def scaled(self, t):
            return self.gain * t

    model = Model()
    return World(lambda x: model.scaled(2) * x[0], lambda: setattr(model, "gain", 5.0))


@right
def own_cache_of_draws_and_counts():
    generator, width = np.random.default_rng(0), np.array([0.5])

    def f(x):
        misses = []
        noise = functools.cache(lambda s: s * generator.normal())

        @functools.cache
        def square(t):
            misses.append(1)
            return t * t

        total = square(x[0]) + square(x[0]) + square(x[1])
        return total * len(misses) + noise(width[0]) * x[0] + noise(width[0]) * x[1]

    return World(f)


@refused("no longer gives")
def own_cache_with_a_stale_answer():
    def f(x):
        gain = 2.0
        scaled = functools.cache(lambda t: gain * t)
        first = scaled(x[0])
        gain = 3.0
        return first + scaled(x[0])

    return World(f)


@right
def rule_over_an_output_that_opaque_code_keeps():
    attach = opaque("f = lambda out: State(out=out)", State=State)
    fill = opaque("def f(kernel, t):\n kernel.out[:] = t * t")

    def square(t):
        out = np.zeros(3)
        fill(attach(out), t)
        return out

    with_rule(square, lambda t: 2 * t)
    return World(lambda x: np.sum(square(x)))


@right
def cache_and_caller_count_in_one_dict():
    counts = {"calls": 0, "misses": 0}

    @functools.cache
    def square(t):
        counts["misses"] += 1
        return t * t

    def f(x):
        counts["calls"] += 1
        return square(x[0]) + square(x[0])

    return World(f, state=counts)


@right
def cache_inside_a_batch():
    state = State(gain=2.0)
    scaled = functools.cache(lambda t: state.gain * t * t)
    return World(lambda x: np.sum(srcad.vmap(scaled, backend="numpy")(x)))


@refused("writes to a captured array")
def rule_over_opaque_code_that_reads_a_written_array():
    gains = np.ones(3)
    scaled = with_rule(opaque("f = lambda t: gains[0] * t", gains=gains), lambda t: 5.0)

    def f(x):
        gains[0] = 5.0
        return scaled(x[0])

    return World(f)


def spoiling_its_argument():
    return with_rule(opaque("def f(t):\n t *= 2\n return np.sum(t)"), lambda t: np.full(3, 2.0))


@right
def rule_over_code_that_spoils_a_dead_argument():
    doubled_sum = spoiling_its_argument()
    return World(lambda x: doubled_sum(x * x) + x[0])


@refused("has written to an array")
def rule_over_code_that_spoils_a_live_argument():
    doubled_sum = spoiling_its_argument()

    def f(x):
        y = x * x
        return doubled_sum(y) + np.sum(y)

    return World(f)
