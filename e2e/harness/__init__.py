"""What the end-to-end tests are written with. The fixtures that hand it out are in `e2e/conftest.py`."""
