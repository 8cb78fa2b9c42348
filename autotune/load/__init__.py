"""The load generator. It knows no server and no knob."""
