"""What augmentation and the pixel factors do to frames."""
