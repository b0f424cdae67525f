"""A plain DeepFM in eager torch: what the teacher is timed against."""

import torch
from torch import nn


class EagerDeepFM(nn.Module):
    """The teacher's inputs and layer sizes in torch's stock modules, with sparse or dense updates of its tables."""

    def __init__(self, inputs, config, sparse):
        super().__init__()
        size, (trees, nodes), features = config.embedding, inputs.is_leaf.shape, len(inputs.bins.sizes)
        self.numbers, self.rate, self.sparse = torch.tensor(inputs.numbers), config.learning_rate, sparse
        self.groups = inputs.tree_groups.max() + 1 if config.leaves else 0
        self.categories = nn.Embedding(inputs.field_starts[-1], size + 1, sparse=sparse)
        self.bins = nn.Embedding(256 * len(self.numbers), size)
        self.leaves = nn.EmbeddingBag(trees * nodes * config.leaves, size, mode="sum")
        self.starts = 256 * torch.arange(len(self.numbers)), nodes * torch.arange(trees)
        for table in (self.categories, self.bins, self.leaves):
            nn.init.normal_(table.weight, std=0.01)
        layers, width = [], features + size * (len(inputs.field_starts) - 1 + len(self.numbers) + self.groups)
        for hidden in config.hidden:
            layers += [nn.Linear(width, hidden), nn.ReLU(), nn.Dropout(config.dropout)]
            width = hidden
        self.deep, self.head = nn.Sequential(*layers), nn.Linear(width + size + features, 1)

    def forward(self, batch):
        categories, dense = self.categories(batch["fields"]), batch["bins"] / 128 - 1
        fields = [categories[..., :-1], self.bins(batch["bins"][:, self.numbers] + self.starts[0])]
        if self.groups:
            bags = len(dense) * self.groups, -1
            ids, weights = (batch["leaves"] + self.starts[1]).view(bags), batch["out_of_bag"].float().view(bags)
            fields.append(self.leaves(ids, per_sample_weights=weights).view(len(dense), self.groups, -1))
        embedded = torch.cat(fields, dim=1)
        pairs = 0.5 * (embedded.sum(dim=1).square() - embedded.square().sum(dim=1))
        deep = self.deep(torch.cat([embedded.flatten(1), dense], dim=1))
        return self.head(torch.cat([deep, pairs, dense], dim=1)) + categories[..., -1:].sum(dim=1)

    def fit(self, batches):
        dense = [each for each in self.parameters() if not (self.sparse and each is self.categories.weight)]
        optimizers = [torch.optim.Adam(dense, self.rate, fused=True)]
        optimizers += [torch.optim.SparseAdam([self.categories.weight], self.rate)] if self.sparse else []
        for batch in batches:
            nn.functional.binary_cross_entropy_with_logits(self(batch), batch["label"]).backward()
            for optimizer in optimizers:
                optimizer.step()
                optimizer.zero_grad()
