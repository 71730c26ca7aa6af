"""How long the random tests run. ``pytest --stress`` runs them at full length."""

is_stress = False  # Set by conftest.py, before any test module is imported.


def size(usual, *, stress):
    return stress if is_stress else usual
