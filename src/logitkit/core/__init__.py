"""The inner loops: a small C++ library, how it is built and loaded, and checked calls into it."""
