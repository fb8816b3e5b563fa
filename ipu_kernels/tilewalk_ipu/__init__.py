"""The walker program for IPUs and GPUs. It needs only Python 3.8, torch 2.0 and NumPy."""
