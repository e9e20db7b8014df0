"""The native library: the service's own kernels behind a C interface, and the file that they read.

The `*_kernel` modules are compiled into the library. The others build it and its files.
"""
