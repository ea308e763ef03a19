"""C and CUDA cells."""
