"""From a class map to hectares that can be published: a sample, its estimates, and change. It needs no PyTorch."""
