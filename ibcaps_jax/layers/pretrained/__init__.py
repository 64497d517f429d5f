"""Pretrained networks as stems. Only a config that selects one imports this package."""
