"""The `srcad` command."""

from __future__ import annotations

import argparse
import contextlib
import os
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from srcad.aot import CommandError, colour, files, library, modules, parameters
from srcad.aot.loading import load_function, load_inputs
from srcad.aot.parameters import NO_VALUE, Parameters, Part
from srcad.aot.shipped.integrity import is_whole
from srcad.api import value_and_grad
from srcad.checking import check
from srcad.errors import CheckError, SrcadError
from srcad.version import __version__

TARGETS = ("numpy", "c", "cuda")
FAILED, BAD_INPUT, INTERRUPTED = 1, 2, 130
_EXAMPLES = {
    "compile": """\
  srcad compile model.py:loss --arg 'w: float64[:]' --arg 'x: float64[:, :]' \\
      --arg 'steps: int' --wrt w --target c -o build/loss_grad.py
  srcad compile model.py:loss --inputs point.npz -o loss_grad.py --check""",
    "show": """\
  srcad show model.py:loss --arg 'w: float64[:]' --target c
  srcad show package.model:loss --inputs point.npz --explain""",
    "check": """\
  srcad check model.py:loss --inputs point.npz --wrt w""",
}
_TYPES = """\
types:
  float  int  bool  float32       numbers
  float64[:, 3]                   an array; `:` leaves an extent free
  (float, int)  [float, float]    a tuple or list of fixed length
  {'w': float64[:], 'b': float}   a dict
  'tanh'  None  2                 an option, fixed when compiling"""


def _parser() -> argparse.ArgumentParser:
    layout = argparse.RawDescriptionHelpFormatter
    parser = argparse.ArgumentParser(
        prog="srcad",
        description="Differentiate a NumPy function. Every command imports the function's module.",
        epilog="examples:\n" + "\n".join(_EXAMPLES.values()),
        formatter_class=layout,
    )
    parser.add_argument("--version", action="version", version=f"srcad {__version__}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def command(name: str, run: Callable[[argparse.Namespace], int], summary: str) -> Any:
        epilog = f"{_TYPES}\n\nexamples:\n{_EXAMPLES[name]}"
        sub = commands.add_parser(
            name, help=summary, description=summary, epilog=epilog, formatter_class=layout
        )
        sub.set_defaults(run=run)
        add = sub.add_argument
        add("function", metavar="FUNCTION", help="FILE.py:NAME or package.module:NAME")
        add("--arg", action="append", default=[], metavar="'NAME: TYPE'", help="repeats")
        add("--inputs", metavar="FILE.npz", help="values, whose keys are parameter names")
        add(
            "--wrt", action="append", default=[], metavar="NAME", help="repeats; default: the first"
        )
        return add

    add = command("compile", _compile, "write a gradient module that needs no srcad")
    add("-o", "--output", type=Path, metavar="FILE.py", help="default: NAME_grad.py")
    add("--target", action="append", default=[], choices=TARGETS, help="repeats; default: numpy")
    add("--native", action="store_true", help="tune the library for this processor")
    add("--check", action="store_true", help="write nothing; exit 1 if the output is stale")
    add("--force", action="store_true", help="overwrite files that srcad did not generate")
    add = command("show", _show, "print the generated source")
    add("--target", choices=TARGETS, help="default: numpy, or c with --explain")
    add("--explain", action="store_true", help="report kernels, saved values and host calls")
    add = command("check", _check, "compare the gradient with an independent one")
    add("--backend", choices=("auto", "numpy", "c"), default="auto")
    add("--rtol", type=float, help="the relative tolerance")
    return parser


def main(arguments: Sequence[str] | None = None) -> int:
    options = _parser().parse_args(arguments)
    try:
        status: int = options.run(options)
        sys.stdout.flush()
        return status
    except BrokenPipeError:  # as in `srcad show ... | head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 0
    except KeyboardInterrupt:
        return INTERRUPTED
    except Exception as error:  # the user's function may raise anything
        label = "" if isinstance(error, SrcadError) else f"{type(error).__name__}: "
        notes = getattr(error, "__notes__", [])
        print(f"srcad: error: {label}{error}", *notes, sep="\n", file=sys.stderr)
        return FAILED if isinstance(error, CheckError) else BAD_INPUT


def _load(options: argparse.Namespace) -> tuple[Callable[..., Any], Parameters]:
    with contextlib.redirect_stdout(sys.stderr):  # keeps the module's prints out of `show`
        function = load_function(options.function)
    inputs = load_inputs(options.inputs) if options.inputs else {}
    return function, parameters.resolve(function, options.arg, inputs, options.wrt)


def _compile(options: argparse.Namespace) -> int:
    name = options.function.rpartition(":")[2].rpartition(".")[2]
    output: Path = options.output or Path(f"{name}_grad.py")
    if output.suffix != ".py":
        raise CommandError(f"the output must be a .py file, not {output}")
    if options.native and "c" not in options.target:
        raise CommandError("--native tunes the C library, so it needs --target c")
    function, declared = _load(options)
    c_path, library_path = (
        output.with_suffix(".c"),
        output.with_name(modules.library_name(output.stem)),
    )
    paths = [output, c_path, library_path] if "c" in options.target else [output]
    if not options.check:
        files.refuse_to_clobber(paths, options.force)
    made = modules.generate(function, declared, options.target, output.stem, options.native)
    texts = {c_path: made.c_source, output: made.python} if made.c_source else {output: made.python}
    if options.check:
        stale = [path for path, text in texts.items() if not files.holds_text(path, text)]
        if made.c_source and not _is_current(library_path, made.source_hash):
            stale.append(library_path)
        for path in stale:
            print(f"srcad: {path} is {'stale' if path.exists() else 'missing'}", file=sys.stderr)
        return FAILED if stale else 0
    contents = {path: text.encode() for path, text in texts.items()}
    if made.c_source:
        built = library.build(made.c_programs, made.source_hash, options.native)
        contents = {library_path: built, **contents}
    files.write_all(contents)
    for note in made.notes:
        print(f"srcad: note: {note}, which the function needs to be constant", file=sys.stderr)
    print("wrote", ", ".join(map(str, paths)))
    return 0


def _is_current(library_path: Path, source_hash: str) -> bool:
    content = library_path.read_bytes() if library_path.is_file() else b""
    return source_hash.encode() in content and is_whole(content)


def _argnums(declared: Parameters) -> Any:
    return declared.argnums if len(declared.argnums) > 1 else declared.argnums[0]


def _show(options: argparse.Namespace) -> int:
    function, declared = _load(options)
    args, kwargs = declared.call(Part.sample)
    target = options.target or ("c" if options.explain else "numpy")
    gradient = value_and_grad(function, _argnums(declared), backend=target)
    if options.explain:
        print(gradient.explain(*args, **kwargs))
    else:
        sys.stdout.write(_coloured(gradient.source(*args, target=target, **kwargs), target))
    return 0


def _coloured(text: str, target: str) -> str:
    if not sys.stdout.isatty() or os.environ.get("NO_COLOR") or os.environ.get("TERM") == "dumb":
        return text
    return colour.highlighted(text, is_python=target == "numpy")


def _check(options: argparse.Namespace) -> int:
    function, declared = _load(options)

    def given(part: Part) -> Any:
        if part.given is NO_VALUE:
            raise CommandError(
                f"checking needs a value for `{part.expression}`: put it in --inputs"
            )
        return part.sample()

    args, kwargs = declared.call(given)
    settings = {"kwargs": kwargs, "backend": options.backend, "rtol": options.rtol}
    print(check(function, *args, argnums=_argnums(declared), **settings))
    return 0
