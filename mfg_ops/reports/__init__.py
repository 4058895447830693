"""The shared chart style, the charts that do not depend on a model kind, and the frame of the model card."""
