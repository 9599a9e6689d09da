"""What the Run and Team actors share."""
