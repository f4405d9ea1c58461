"""A small PointNet (Qi et al., 2017), without its T-Nets."""

from torch import Tensor, nn

import pointel


class PointNetConfig(pointel.Architecture):
    hidden: int = 64
    """Width of PointNet's first layer."""


class PointNet(pointel.Encoder):
    def __init__(self, config: pointel.ModelConfig) -> None:
        super().__init__()
        assert isinstance(config.architecture, PointNetConfig)
        channels, hidden = config.preparation.channels, config.architecture.hidden
        self.num_features = 4 * hidden
        self.mlp = nn.Sequential(
            nn.Conv1d(channels, hidden, 1),
            nn.BatchNorm1d(hidden),
            nn.ReLU(),
            nn.Conv1d(hidden, self.num_features, 1),
        )

    def features(self, inputs: Tensor) -> Tensor:
        """Prepared points [B, N, channels] -> [B, num_features]."""
        return self.mlp(inputs.transpose(1, 2)).amax(2)


pointel.register_model("pointnet", PointNet, PointNetConfig())
