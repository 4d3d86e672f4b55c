"""What a study found, as tables, figures, a page and TensorBoard's events. None of it trains or reads an image."""
