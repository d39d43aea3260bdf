"""C code that runs on the decode thread. It is built with the package, if there is a compiler."""
