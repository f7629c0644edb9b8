"""Shrinking a failing program, by deleting and hoisting parts of its syntax tree."""

import ast
import signal


class _TooLong(KeyboardInterrupt):
    """Unlike an error, it is not taken for a program's outcome."""


def _give_up(*_):
    raise _TooLong


def _holds_in_time(test, text, seconds):
    """A `while` may have lost the step that ends it."""
    earlier = signal.signal(signal.SIGALRM, _give_up)
    signal.setitimer(signal.ITIMER_REAL, seconds)
    try:
        return test(text)
    except _TooLong:
        return False
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, earlier)


def reduce(source, still_fails, seconds=20):
    """A smaller program for which `still_fails(text)` holds."""
    tree = ast.parse(source)

    def fails_now():
        return _holds_in_time(still_fails, ast.unparse(tree) + "\n", seconds)

    for _ in range(3):
        before = ast.unparse(tree)
        for node in _walk(tree):
            _shrink_children(node, fails_now)
        if ast.unparse(tree) == before:
            break
    return ast.unparse(tree) + "\n"


def _walk(tree):
    """Statements first, as deleting one saves trying its expressions."""
    for is_statement in (True, False):
        pending = [tree]
        while pending:
            node = pending.pop()
            if is_statement == hasattr(node, "body") or isinstance(node, ast.IfExp):
                yield node
            pending += ast.iter_child_nodes(node)


def _shrink_children(node, still_fails):
    for field, child in ast.iter_fields(node):
        if isinstance(child, list):
            for position in reversed(range(len(child))):
                _shrink_item(child, position, still_fails)
        elif isinstance(child, ast.expr) and field != "func":
            while any(
                _try(node, field, part, still_fails) for part in _parts(getattr(node, field))
            ):
                pass


def _try(node, field, replacement, still_fails):
    original = getattr(node, field)
    setattr(node, field, replacement)
    if still_fails():
        return True
    setattr(node, field, original)
    return False


def _shrink_item(items, position, still_fails):
    item = items[position]
    if isinstance(item, ast.FunctionDef):
        replacements = [[]]
    elif isinstance(item, ast.stmt) and not isinstance(item, ast.Return | ast.Import):
        replacements = [[], *filter(None, (getattr(item, n, None) for n in ("body", "orelse")))]
    else:
        replacements = [[part] for part in _parts(item)]
    for replacement in replacements:
        items[position : position + 1] = replacement
        if still_fails():
            return
        items[position : position + len(replacement)] = [item]


def _parts(node):
    match node:
        case ast.BinOp(left, _, right) | ast.IfExp(_, left, right):
            return [left, right]
        case ast.UnaryOp(_, operand) if not isinstance(operand, ast.Constant):
            return [operand]
        case ast.Call(_, parts) | ast.BoolOp(_, parts):
            return parts
    return []
