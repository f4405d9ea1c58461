"""Text clouds."""
