"""Tests of assay.fit. This is a package, so that mypy tells its conftest from the one above."""
