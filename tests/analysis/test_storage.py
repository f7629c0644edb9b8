"""Which arrays may alias, and when they are written."""

import pytest
from handmade import VECTOR, build, choose, swapping_loop

from srcad import ops
from srcad.analysis.storage import Storage
from srcad.ir.primitive import Effect
from srcad.ir.types import BOOL


@pytest.mark.parametrize("aliased", [False, True])
def test_swapped_buffers_are_values_unless_an_alias_lives_on(aliased):
    function, loop = swapping_loop(aliased)
    storage = Storage.of(function.body)
    assert storage.find(loop.carried[0]) is storage.find(loop.carried[1])
    assert storage.by_value(loop.carried[0]) is not aliased
    assert not storage.is_written(function.body.params[0])


def test_a_read_in_a_loop_is_overwritten_by_the_next_turn():
    function, loop = swapping_loop()
    view, product, _ = loop.body.ops
    storage = Storage.of(function.body)
    assert storage.overwritten_after(view.result, product)
    assert not storage.overwritten_after(product.result, product)


def through_a_list(x, flag):
    items = ops.list_new(x.type)
    ops.list_append(items, x)
    return ops.list_get(items, 0)


def through_opaque_code(x, flag):
    return ops.callback(abs, [x], types=[x.type], effect=Effect.OPAQUE).result


ROUTES = {
    "slice": (lambda x, flag: ops.index(x, [slice(1, None)]), True),
    "branch": (lambda x, flag: choose(flag, lambda: x, lambda: -x), True),
    "list": (through_a_list, True),
    "opaque call": (through_opaque_code, True),
    "pure call": (lambda x, flag: ops.callback(abs, [x], types=[x.type]).result, False),
    "copy": (lambda x, flag: ops.copy(x), False),
    "arithmetic": (lambda x, flag: x + 1.0, False),
}


@pytest.mark.parametrize("route, shares", ROUTES.values(), ids=ROUTES)
def test_a_write_reaches_what_may_share_memory(route, shares):
    def write(x, flag):
        target = route(x, flag)
        ops.store(target, [0], 1.0)
        return target

    body = build(write, VECTOR, BOOL).body
    storage = Storage.of(body)
    assert storage.is_written(body.params[0]) is shares
    assert storage.is_local(body.results[0]) is not shares
