"""The primal and dual paths, which solve for the matrix P."""
