"""The commands that read and run workflows."""
