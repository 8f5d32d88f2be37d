"""Gangs: their roles, their minimum and their reservation."""
