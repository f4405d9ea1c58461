"""A model in use: loading, predictions, labelled files and exports."""
