"""The run folder, checkpoints, devices, processes and batching."""
