"""Validates answers against JSON Schema, and makes placeholder data that fits one."""
