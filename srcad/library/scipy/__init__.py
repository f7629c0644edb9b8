"""SciPy. Each module is named after the subpackage that it registers, once that is first met."""
