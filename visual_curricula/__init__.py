"""The library under the scripts."""
