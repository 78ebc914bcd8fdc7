"""`separate`: input validation, the memory estimate, postprocessing and the result."""
