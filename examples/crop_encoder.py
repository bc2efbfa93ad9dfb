"""An encoder for any open_clip model, ViT or not: each of a few tiles gets the vector of its crop."""

import numpy as np
import open_clip
import torch
from PIL import Image


class CropEncoder:
    def __init__(self, config, device):
        self.model, _, self.prepare = open_clip.create_model_and_transforms(config.model, config.pretrained)
        self.model.to(device).eval().requires_grad_(False)
        self.tokenize, self.device = open_clip.get_tokenizer(config.model), device
        self.dimension = self.encode_text(["thing"]).shape[1]
        self.fingerprint = f"crops-{config.model}-{config.pretrained}"

    def encode_image(self, image, size):
        rows = max(size // 64, 1)
        columns = max(round(rows * image.shape[1] / image.shape[0]), 1)
        tiles = [tile for band in np.array_split(image, rows) for tile in np.array_split(band, columns, axis=1)]
        pixels = torch.stack([self.prepare(Image.fromarray(tile)) for tile in tiles])
        return self.model.encode_image(pixels.to(self.device), normalize=True).view(rows, columns, -1)

    def encode_text(self, texts, remember=False):
        tokens = self.tokenize([f"a photo of a {text}" for text in texts])
        return self.model.encode_text(tokens.to(self.device), normalize=True)
