"""Shipping a profile: apply, run and export."""
