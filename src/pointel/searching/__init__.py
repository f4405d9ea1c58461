"""Find the shapes most like a query, and near-duplicates."""
