"""The lowest layer: devices, precision, sharding, batching and input validation."""
