"""Read and check a step file, and turn it into a plan."""
