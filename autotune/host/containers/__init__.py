"""Docker and Podman: calling them, reading them, and a trial's server inside them."""
