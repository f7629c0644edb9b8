"""The structure of the source, read from its syntax trees. Each check is also shown a fault."""

import ast
import graphlib
import inspect
from pathlib import Path

import pytest

from srcad import ops
from srcad.ir.primitive import Fresh, Primitive
from srcad.lower.context import RULES
from srcad.ops.members import Members
from srcad.ops.pause import Pause
from srcad.passes.functions import stack_machine

ROOT = Path(__file__).parent.parent
PROJECTS = {"srcad": ROOT, "srcad_codegen": ROOT / "codegen"}
DOOR = "srcad.library.tools"
# A module's `__getattr__` exports `check` on demand, so that a gradient never loads the tape.
LAZY_EXPORT = ("srcad.__init__", "__getattr__")
FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda)


@pytest.fixture(scope="module")
def source():
    """The tree of each module, by a dotted name that keeps the `__init__` of a package."""
    return {
        ".".join(path.relative_to(folder).with_suffix("").parts): ast.parse(path.read_text())
        for project, folder in PROJECTS.items()
        for path in sorted((folder / project).rglob("*.py"))
    }


def unit(module):
    """The package, or the loose module, just below the project's own."""
    return ".".join([*module.split("."), "__init__"][:2])


def is_ours(module):
    return module.split(".")[0] in PROJECTS


def imported(node, module, source):
    """The project's modules that the statements under `node` import."""
    found = []
    for statement in ast.walk(node):
        if isinstance(statement, ast.Import):
            found += [alias.name for alias in statement.names]
        elif isinstance(statement, ast.ImportFrom):
            parents = module.split(".")[: -statement.level] if statement.level else []
            base = ".".join(filter(None, [*parents, statement.module]))
            for member in (f"{base}.{alias.name}" for alias in statement.names):
                is_part = base in PROJECTS and any(f"{m}.".startswith(f"{member}.") for m in source)
                found.append(member if is_part else base)
    return list(filter(is_ours, found))


def cycles(source):
    needs = {unit(module): set() for module in source}
    for module, tree in source.items():
        needs[unit(module)] |= set(map(unit, imported(tree, module, source))) - {unit(module)}
    try:
        graphlib.TopologicalSorter(needs).prepare()
    except graphlib.CycleError as error:
        return [" is imported by ".join(error.args[1])]
    return []


def codegen_importing_srcad(source):
    return [
        f"{module} imports {target}"
        for module, tree in source.items()
        for target in imported(tree, module, source)
        if module.startswith("srcad_codegen.") and target.split(".")[0] == "srcad"
    ]


def imports_in_functions(source):
    return [
        f"{module}:{node.lineno} imports {target}"
        for module, tree in source.items()
        for node in ast.walk(tree)
        if isinstance(node, FUNCTIONS) and (module, getattr(node, "name", "")) != LAZY_EXPORT
        for target in imported(node, module, source)
    ]


def imports_in_strings(source):
    """A package may load its own parts on demand, but not those of another."""
    return [
        f"{module}:{call.lineno} imports {text.value}"
        for module, tree in source.items()
        for call in calls_of(ast.walk(tree), "import_module", "__import__")
        for text in ast.walk(call)
        if isinstance(text, ast.Constant) and is_ours(str(text.value))
        if unit(text.value) != unit(module)
    ]


def calls_of(nodes, *names):
    calls = [node for node in nodes if isinstance(node, ast.Call)]
    return [call for call in calls if ast.unparse(call.func).split(".")[-1] in names]


def run_at_import(node):
    yield node
    for child in ast.iter_child_nodes(node):
        if not isinstance(child, FUNCTIONS):
            yield from run_at_import(child)


def patched_classes(source):
    nodes = [node for tree in source.values() for node in ast.walk(tree)]
    classes = {node.name for node in nodes if isinstance(node, ast.ClassDef)}
    found = []
    for module, tree in source.items():
        owners = [call.args[0] for call in calls_of(ast.walk(tree), "setattr")]
        for node in run_at_import(tree):
            if isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store):
                owners.append(node.value)
        found += [
            f"{module}:{owner.lineno} patches {ast.unparse(owner)}"
            for owner in owners
            if ast.unparse(owner).split(".")[-1] in classes
        ]
    return found


def library_passing_its_door(source):
    return sorted(
        {
            f"{module} imports {unit(target)}"
            for module, tree in source.items()
            if unit(module) == "srcad.library" and not module.startswith(DOOR)
            for target in imported(tree, module, source)
            if unit(target) != "srcad.library"
        }
    )


def untyped_parameters(source):
    return [
        f"{module}:{node.lineno}"
        for module, tree in source.items()
        for node in ast.walk(tree)
        if isinstance(node, ast.Subscript)
        if getattr(node.value, "attr", getattr(node.value, "id", None)) == "attrs"
    ]


SOUND = {
    "srcad.ir.nodes": "class Value: pass",
    "srcad.ops.shapes": "from srcad.ir import nodes",
    "srcad.library.tools": "from srcad import ops",
    "srcad.library.numpy": "from srcad.library import tools\nimport_module('srcad.library.fft')",
    "srcad_codegen.ir.statements": "import numpy",
    "srcad_codegen.cpu.lanes": "from srcad_codegen.ir import statements",
}
FAULTS = [
    (cycles, "srcad.ir.types", "from srcad import ops"),
    (cycles, "srcad.ir.types", "from ..library import tools"),
    (cycles, "srcad_codegen.ir.rewrite", "import srcad_codegen.cpu.lanes"),
    (codegen_importing_srcad, "srcad_codegen.printer", "from srcad.ir import nodes"),
    (imports_in_functions, "srcad.api", "def f():\n    from srcad import ops"),
    (imports_in_strings, "srcad.api", "importlib.import_module(f'srcad.library.{name}')"),
    (patched_classes, "srcad.ops.elementwise", "Value.apply = staticmethod(apply)"),
    (patched_classes, "srcad.ops.elementwise", "for n in names: setattr(nodes.Value, n, f)"),
    (library_passing_its_door, "srcad.library.scipy", "from srcad.ir.nodes import Value"),
    (untyped_parameters, "srcad.ops.joining", "axis = op.attrs['axis']"),
]


@pytest.mark.parametrize("check", dict.fromkeys(check for check, _, _ in FAULTS))
def test_the_source_has_no(check, source):
    assert check(source) == []


@pytest.mark.parametrize("check, module, text", FAULTS)
def test_a_planted_fault_is_found(check, module, text):
    sound = {name: ast.parse(code) for name, code in SOUND.items()}
    assert not check(sound)
    assert check(sound | {module: ast.parse(text)})


def descendants(kind):
    return {found for child in kind.__subclasses__() for found in (child, *descendants(child))}


def can_run(kind):
    removed_by_passes = ops.Checkpoint, ops.Custom, ops.Detached, ops.StopGradient, ops.TargetIn
    removed_by_passes += Members, Pause, ops.Marker, ops.MarkedCopy
    if issubclass(kind, removed_by_passes) or kind.__module__ == stack_machine.__name__:
        return True
    return kind in RULES or kind.python is not Primitive.python


def test_every_primitive_can_run():
    concrete = [
        kind
        for kind in descendants(Primitive)
        if is_ours(kind.__module__)
        if hasattr(kind, "label") and not inspect.isabstract(kind)
    ]
    assert ops.Loop in concrete
    assert [kind for kind in concrete if not can_run(kind)] == []


def test_a_primitive_with_no_rule_and_no_spelling_is_found():
    class Silent(Fresh):
        label = "silent"

    assert not can_run(Silent)
