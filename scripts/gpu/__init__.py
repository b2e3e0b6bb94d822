"""gpu-bundle and gpu-check. This package travels in the bundle, so it imports no other of ours."""
