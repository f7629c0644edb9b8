"""Loop nests to C and CUDA, with the build cache and loader. Private to srcad."""
