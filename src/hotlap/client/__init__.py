"""The command line's side of a team server. It needs none of the server's extras."""
