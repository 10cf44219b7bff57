"""Convolution and pooling of (h, w, b, c) arrays with `jax.lax` alone."""

import jax
import jax.numpy as jnp


def convolve(images, weights, padding=0):
    layout = ("HWNC", "HWIO", "HWNC")
    return jax.lax.conv_general_dilated(images, weights, (1, 1), [(padding, padding)] * 2, dimension_numbers=layout)


def max_pool(maps):
    return jax.lax.reduce_window(maps, -jnp.inf, jax.lax.max, (2, 2, 1, 1), (2, 2, 1, 1), "VALID")
