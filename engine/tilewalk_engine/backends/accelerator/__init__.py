"""The host's side of sampling on IPUs and GPUs. The device's side is `tilewalk_ipu`."""
