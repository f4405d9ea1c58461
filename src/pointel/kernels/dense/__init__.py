"""Dense layers with a kernel where `dispatch` allows one, and torch's own form elsewhere."""
