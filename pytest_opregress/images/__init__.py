"""Real images: pulled or read from an archive, checked, unpacked and cached."""
