"""Analysis of finished runs: inspection images, convergence traces and statistics."""
