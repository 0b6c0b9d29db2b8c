"""What the load tools share. The tools are in the packages below."""
