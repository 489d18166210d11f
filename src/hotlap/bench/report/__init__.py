"""Shows a comparison as text, Markdown or HTML."""
