"""What several layouts have in common: rows, tables, loose files, and the join of a tar to its rows."""
