"""Model evaluation. This file imports nothing, so that importing one module does not load the others."""
