"""C and CUDA cells, and the frameworks' caches of what they compile."""
