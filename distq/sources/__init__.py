"""What a hub's other controllers would make of the objects that people write, called sources."""
