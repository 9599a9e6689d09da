"""Teams that hand works to workflows."""
