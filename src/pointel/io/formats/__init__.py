"""File formats, each reader beside its writer."""
