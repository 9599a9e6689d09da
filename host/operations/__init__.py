"""Operations that need no live host: the catalog, `diff` and `merge`, and `doctor`."""
