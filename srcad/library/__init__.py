"""What the compiler knows of Python's standard library, NumPy and SciPy.

Most of it is written in the supported subset and interpreted like the user's code, so it gains
every mode and back end at once. `srcad.library.tools` has what that code needs from the compiler.
"""
