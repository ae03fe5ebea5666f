"""`compute_sensitivity`: influence functions, derivative norms and ordinary edits."""
