"""Where and how kernels run: devices, programs, transfers, chunks and primitives."""
