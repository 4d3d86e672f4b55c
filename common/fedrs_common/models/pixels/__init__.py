"""The model `pixels`, which has no encoder and no weights but its head's. Nothing here imports PyTorch."""
