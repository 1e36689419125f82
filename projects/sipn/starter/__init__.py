"""The model that needs no training: a COCO detector, colour stripes and ImageNet features."""
