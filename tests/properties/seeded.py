"""Settings and values for the property tests. `PROPERTY_SCALE=100` tries a hundred times the examples."""

import os

from hypothesis import HealthCheck, settings
from hypothesis import strategies as st


def seeded(examples):
    return settings(
        derandomize=True,
        database=None,
        deadline=None,
        suppress_health_check=list(HealthCheck),
        max_examples=examples * int(os.environ.get("PROPERTY_SCALE", "1")),
    )


TEXT = st.text('a é"\\\n\r\0\u2028\ufeff😀', max_size=5)
JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | TEXT,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(TEXT, inner, max_size=3),
    max_leaves=4,
)
