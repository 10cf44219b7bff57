"""Maps each physical sign from its detections in geotagged images. The geometry is pure NumPy functions."""

from mlf_kelm_jax.mapping import association, calibration, cameras, geodesy, trajectories, triangulation

__all__ = ["association", "calibration", "cameras", "geodesy", "trajectories", "triangulation"]
