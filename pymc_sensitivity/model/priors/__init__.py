"""The model's priors, as one-dimensional distributions that can be perturbed."""
