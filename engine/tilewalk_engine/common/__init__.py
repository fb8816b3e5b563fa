"""What every layer of the engine needs: faults, limits, array types and random streams."""
