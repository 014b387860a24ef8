"""Frozen features, and the scores that are made of them."""
