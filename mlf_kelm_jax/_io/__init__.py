"""Files, images, video and the terminal. Nothing here imports JAX."""
