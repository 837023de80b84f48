"""What every subject needs: precision, tiles, devices, progress and input tables."""
