"""P2P: point-to-pixel prompting (Wang et al., 2022)."""
