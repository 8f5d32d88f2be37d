"""DRA devices: their classes, and the claims that ask for them."""
