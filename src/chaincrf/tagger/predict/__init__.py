"""From texts to tags. Start at `pipeline.py`. Only `on_torch.py` needs torch."""
