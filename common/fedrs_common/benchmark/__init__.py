"""The FedRS dataset (Zhao et al., arXiv 2505.08325): its sources, its classes and its layouts."""
