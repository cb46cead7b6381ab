"""The entry points that OpenStack can only load from Python. They forward to the Rust binaries and hold no rule."""
