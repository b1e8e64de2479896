"""The parts of the Python front that `hinny.job` puts together."""
