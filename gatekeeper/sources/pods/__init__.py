"""What one pod says of itself: its queue, size, owner and constraints."""
