"""Loads hand-written C programs, which test the runtime apart from the compiler."""

from srcad_codegen.toolchain import compilers, loader

PRELUDE = """
typedef SR_ARRAY(double, 1) vector;
typedef SR_ARRAY(double, 2) matrix;
"""


class Failed(Exception):
    """Carries the site and the numbers of a failure."""


def explain(site, numbers, cause):
    return cause or Failed(site, numbers)


def source(inputs, outputs, body, helpers=""):
    """`inputs` and `outputs` map C declarations to type strings."""

    def record(fields):
        return "struct { " + "".join(f"SR_FIELD {field}; " for field in fields) + "}"

    return f"""{compilers.runtime_text("srcad.h")}{PRELUDE}
typedef {record(inputs)} inputs;
typedef {record(outputs)} outputs;
{helpers}
static void run(sr_context *cx, void *input_record, void *output_record) {{
    inputs *in = input_record;
    outputs *out = output_record;
    {body}
}}
SR_EXPORT const sr_program srcad_program = {{
    run, "{" ".join(inputs.values())}", "{" ".join(outputs.values())}"}};
"""


def program(inputs, outputs, body, helpers="", callbacks=(), links=()):
    return loader.load(source(inputs, outputs, body, helpers), callbacks, explain, links)


def gemm(dtype):
    """A function `(a, b, c, accumulate, repeats)` of arrays with three axes."""
    code, bits, real = {"float32": ("f", 32, "float"), "float64": ("d", 64, "double")}[dtype]
    array = f"SR_ARRAY({real}, 3)"
    return program(
        {
            f"{array} a": f"a{code}3",
            f"{array} b": f"a{code}3",
            f"{array} c": f"m{code}3",
            "_Bool accumulate": "w?",
            "sr_int repeats": "wl",
        },
        {},
        f"""
        sr_product product = {{in->a.shape[0], in->a.shape[1], in->b.shape[2], in->a.shape[2],
                               OPERAND(a), OPERAND(b), OPERAND(c), in->accumulate}};
        for (sr_int i = 0; i < in->repeats; i++) sr_gemm_f{bits}(cx, &product);
        """,
        "#define OPERAND(x) {in->x.data, in->x.stride[0], in->x.stride[1], in->x.stride[2]}",
        links=[f"gemm_f{bits}"],
    )
