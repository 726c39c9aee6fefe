"""Keypoints on photographs: views, networks, metrics and trained models."""
