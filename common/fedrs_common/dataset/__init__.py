"""What a config learns from the data that it names, and the FedRS dataset (Zhao et al., arXiv 2505.08325)."""
