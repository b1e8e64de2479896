"""Starts flows: once for `hinny run`, and by their triggers for `hinny serve`."""
