"""The encoders and their parts."""
