import numpy as np
import pyproj
from hypothesis import given
from hypothesis import strategies as st

from mlf_kelm_jax.mapping import geodesy


@given(st.floats(-85, 85), st.floats(-180, 180), st.floats(0, 360))
def test_offsets_match_geodesic(latitude, longitude, bearing):
    end_longitude, end_latitude, _ = pyproj.Geod(ellps="WGS84").fwd(longitude, latitude, bearing, 50)
    origin, end = geodesy.convert_to_ecef([latitude, end_latitude], [longitude, end_longitude])[:, None]
    offset = geodesy.compute_offsets(origin, end)
    np.testing.assert_allclose(
        offset[0], [50 * np.sin(np.radians(bearing)), 50 * np.cos(np.radians(bearing))], atol=1e-4
    )
    np.testing.assert_allclose(geodesy.apply_offsets(origin, offset), end, rtol=0, atol=1e-3)
    np.testing.assert_allclose(geodesy.convert_to_geodetic(end)[0], end_latitude, atol=1e-8)
