"""The parts of `quality.py`. A trial is one approach's go at one exercise."""
