"""The choices of the Node loop."""
