"""What the native kernels stand on: compiling and caching, raw memory, vectors, and Arrow's buffers."""
