"""What `compat` gives for `triton.experimental`."""
