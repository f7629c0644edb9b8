"""Values, callbacks, memory and threads in the runtime, through hand-written programs."""

import gc
import sys
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from handwritten import Failed, program

from srcad_codegen.toolchain import loader


def bytes_in_use():
    gc.collect()
    runtime = loader.runtime()
    return runtime.sr_mapped_bytes() - runtime.sr_pooled_bytes()


def identity(fields):
    return program(fields, fields, "__builtin_memcpy(out, in, sizeof *in);")


def test_scalars_keep_their_type_and_value():
    fields = {
        "_Bool a": "w?",
        "sr_int b": "wl",
        "double c": "wd",
        "_Complex double d": "wD",
        "float e": "f",
        "signed char f": "b",
        "_Complex float g": "F",
        "unsigned long long h": "L",
        "_Bool i": "?",
    }
    values = (True, -(2**63), 0.1, 1 - 2j, np.float32(0.1), np.int8(-3), np.complex64(1j))
    values += (np.uint64(2**64 - 1), np.True_)
    run = identity(fields)
    assert run(*values) == values
    assert list(map(type, run(*values))) == list(map(type, values))
    with pytest.raises(OverflowError):
        run(True, 2**63, *values[2:])
    with pytest.raises(TypeError, match="too few"):
        run(*values[:3])


def test_lists_and_objects_make_the_round_trip():
    run = identity({"sr_list *a": "[[wd", "sr_list *b": "[ad1", "void *c": "O"})
    x, token = np.arange(3.0), object()
    count = sys.getrefcount(token)
    nested, arrays, same = run([[1.0], [], [2.0, 3.0]], [x, x[::-1]], token)
    assert nested == [[1.0], [], [2.0, 3.0]]
    assert arrays[0] is x and arrays[1].tolist() == [2, 1, 0]
    assert same is token and sys.getrefcount(token) == count + 1


def test_writes_reach_strided_and_unaligned_arrays():
    body = "for (sr_int i = 0; i < in->x.shape[0]; i++) in->x.data[i * in->x.stride[0]] += i;"
    run = program({"vector x": "md1"}, {}, body)
    packed = np.zeros(4, [("flag", "u1"), ("value", "f8")])["value"]
    for x in np.zeros(8)[::-2], packed, np.zeros(4, ">f8"):
        run(x)
        assert x.tolist() == [0, 1, 2, 3]
    with pytest.raises(ValueError, match="read-only"):
        run(np.broadcast_to(0.0, 4))


FILL = """
sr_buffer *y = sr_allocate_zeros(cx, in->n, sizeof(double));
out->y = (vector){y, (double *)y->data, {in->n}, {1}};
"""


def test_results_own_their_memory_and_give_it_back():
    run = program({"sr_int n": "wl"}, {"vector y": "ad1"}, FILL)
    for n in (0, 1, 8, 9, 33, 4096, 4097, 10**6):
        (first,), (second,) = run(n), run(n)
        assert first.shape == (n,) and not first.any() and not np.shares_memory(first, second)
        first += 1
        second += 1
        addresses = {first.ctypes.data, second.ctypes.data}
        del first, second
        (third,) = run(n)
        assert not third.any()
    assert third.ctypes.data in addresses


@pytest.mark.parametrize("n", [2**45, 2**62, -1])
def test_absurd_allocations_raise_memory_error(n):
    run = program({"sr_int n": "wl"}, {"vector y": "ad1"}, FILL)
    with pytest.raises(MemoryError, match="checkpointed"):
        run(n)
    assert run(2)[0].tolist() == [0, 0]


def test_a_failure_frees_everything():
    body = """
    sr_list *tape = sr_list_new(cx, sizeof(void *), 1, 0);
    for (int i = 0; i < 100; i++) SR_PUSH(void *, cx, tape) = sr_allocate(cx, 100000, 8);
    sr_fail(cx, 7, 1, -2, 1LL << 40);
    """
    run, x = program({"vector x": "ad1"}, {}, body), np.ones(3)
    before, count = bytes_in_use(), sys.getrefcount(x)
    with pytest.raises(Failed) as caught:
        run(x)
    assert caught.value.args == (7, (1, -2, 2**40))
    assert bytes_in_use() < before + 100_000 and sys.getrefcount(x) == count


def calling(callback):
    """Passes a new array to `callback`, and tells whether the array returned has its owner."""
    body = f"""{FILL}
    struct {{ vector view; }} result;
    sr_call(cx, 3, 0, "ad1", &out->y, "ad1", &result);
    out->shared = result.view.owner == y;
    """
    return program(
        {"sr_int n": "wl"}, {"vector y": "ad1", "_Bool shared": "w?"}, body, "", [callback]
    )


def test_callbacks_share_memory_and_may_keep_it():
    kept = []

    def callback(y):
        y += 2
        kept.append(y)
        return (y[::-1] if len(y) == 3 else y.copy(),)

    run = calling(callback)
    assert [run(n)[1] for n in (3, 4, 3)] == [True, False, True]
    assert [y.tolist() for y in kept] == [[2] * 3, [2] * 4, [2] * 3]


@pytest.mark.parametrize("error", [ZeroDivisionError, KeyboardInterrupt])
def test_a_callback_s_exception_passes_through(error):
    seen = []

    def callback(y):
        seen.append(weakref.ref(y))
        raise error

    with pytest.raises(error):
        calling(callback)(3)
    gc.collect()
    assert seen[0]() is None


@pytest.mark.parametrize("result", [np.ones((2, 2)), np.ones(2, complex)])
def test_a_callback_s_result_is_never_reinterpreted(result):
    with pytest.raises(TypeError):
        calling(lambda y: (result,))(3)


def test_a_callback_may_call_the_same_program():
    run = calling(lambda y: run(len(y) - 1)[:1] if len(y) else (y,))
    assert run(20)[0].shape == (20,)


def test_shadows_are_made_once_for_each_allocation_and_list():
    body = """
    sr_table *table = sr_table_new(cx);
    sr_list *list = sr_list_new(cx, 8, 0, 0);
    for (int i = 0; i < 100; i++) {
        sr_buffer *other = sr_allocate(cx, 1, 8);
        out->fresh += ++*(double *)sr_shadow(cx, table, other)->data;
        sr_release(cx, other);
        sr_buffer *twin = sr_shadow(cx, table, in->x.owner);
        out->twin = in->x;
        out->twin.owner = twin;
        out->twin.data = sr_rebase(in->x.data, in->x.owner, twin);
        out->twin.data[in->x.stride[0]] += 1;
        if (i % 40 == 0) SR_PUSH(double, cx, list) = 5;
        out->list = sr_shadow_list(cx, table, list);
        SR_ITEM(double, out->list, 0) += 1;
    }
    """
    outputs = {"vector twin": "ad1", "sr_list *list": "[wd", "double fresh": "wd"}
    twin, counts, fresh = program({"vector x": "ad1"}, outputs, body)(np.ones(9)[::-3])
    assert (twin.tolist(), counts, fresh) == ([0, 100, 0], [100], 100)


@pytest.fixture(scope="module")
def parallel_sum():
    helpers = """
    typedef struct { vector x; double sums[SR_MAX_CHUNKS]; } shared;
    static void body(sr_context *cx, void *pointer, sr_int begin, sr_int end, sr_int chunk) {
        shared *s = pointer;
        double *sum = (double *)sr_allocate_zeros(cx, 1, 8)->data;
        for (sr_int i = begin; i < end; i++) {
            if (s->x.data[i] < 0) sr_fail(cx, 0, i, 0, 0);
            *sum += s->x.data[i];
        }
        s->sums[chunk] = *sum;
    }
    """
    body = """
    shared s = {in->x};
    sr_int chunks = sr_chunks(cx, in->x.shape[0], 100);
    sr_parallel(cx, body, &s, in->x.shape[0], chunks);
    for (sr_int chunk = 0; chunk < chunks; chunk++) out->sum += s.sums[chunk];
    """
    return program({"vector x": "cd1"}, {"double sum": "wd"}, body, helpers)


def test_parallel_results_repeat_under_many_callers(parallel_sum):
    x = np.random.default_rng(0).random(5003)
    with ThreadPoolExecutor(4) as pool:
        (total,) = set(pool.map(lambda _: parallel_sum(x)[0], range(3000)))
    assert total == pytest.approx(x.sum(), rel=1e-13)


def test_the_first_failure_of_a_parallel_loop_is_reported(parallel_sum):
    x = np.ones(5003)
    x[[2400, 2600, 5000]] = -1
    for _ in range(300):
        with pytest.raises(Failed) as caught:
            parallel_sum(x)
        assert caught.value.args[1][0] == 2400
    assert parallel_sum(abs(x)) == (5003,)
