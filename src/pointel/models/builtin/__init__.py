"""The pretrained few-label model."""
