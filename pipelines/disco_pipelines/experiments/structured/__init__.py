"""What `words`, `ocr`, `tags` and `segmentation` share."""
