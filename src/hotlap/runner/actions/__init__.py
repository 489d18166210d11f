"""What a step can do: run a script, or an action of one of several kinds."""
