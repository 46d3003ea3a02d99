"""The checks of `cltheory doctor`. None of them leaves anything changed."""
