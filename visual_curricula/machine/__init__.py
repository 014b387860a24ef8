"""Messages, the disk, the hardware, processes and threads."""
