import pytest


def each(cases, quick=None):
    """Run a test for each stored case. If some are named as `quick`, the others are slow."""
    marked = [pytest.param(it, marks=() if quick is None or it.dir.name in quick else pytest.mark.slow) for it in cases]
    return pytest.mark.parametrize("stored", marked, ids=str)
