"""The label audit: agreement, annotator reliability, camps, bias, model judges and reward accuracy."""
