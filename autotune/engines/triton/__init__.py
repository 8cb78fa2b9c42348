"""What the embedded Triton loads in place of the backends that its wheel lacks."""
