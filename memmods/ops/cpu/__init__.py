"""The old home of what is now in :mod:`memmods.ops.fallback`."""
