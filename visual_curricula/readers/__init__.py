"""Folders, pictures, videos, tables, poses and labelled sets, and the cache of decoded frames."""
