"""The public functions, one module for each job. Their keywords are the command line's flags.

Each function imports what it needs when it is called, so that `help()` does not wait for torch.
"""
