"""The machine: topology, kernel knobs, placement, processes and the undo journal."""
