"""The networks that ship with Paddle, exported by both of its generations."""
