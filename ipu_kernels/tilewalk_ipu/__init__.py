"""The place of the walker program for PopTorch and CUDA. This version has none."""
