"""Fix a dataset whose samples change from epoch to epoch.

The dataset caches N images and their boxes in two NumPy arrays. dataset[i] calls
transform(image, boxes) once, with sample i as two float32 tensors. It returns the pair of tensors
that the transform returns. The transform may write to its arguments, but the two arrays must never
change.

>>> def halve(image, boxes):
...     return image.div_(2), boxes
>>> images = np.array([[[8, 16]]], dtype=np.float32)
>>> dataset = CachedDataset(images, np.zeros((1, 1, 4), dtype=np.float32), halve)
>>> [dataset[0][0].tolist() for epoch in range(2)]
[[[4.0, 8.0]], [[4.0, 8.0]]]
>>> images.tolist()  # not changed
[[[8.0, 16.0]]]

Also checked:
- len(dataset) is N. Every read, dataset[i], starts from the values in the two arrays.
- dataset[-1] is the last sample, as in a list.
- The transform may return its arguments, or views of them. The caller may write to the result.
- A result shares no memory with the arrays, or with the result of another read.
- The constructor copies neither array, because there is no memory for a second cache.
- Apart from what the transform allocates, a read allocates at most the size of one sample.

You can assume: both arrays are float32, and all their strides are positive. images has shape
(N, H, W), and boxes has shape (N, K, 4). -N <= i < N.
"""

from collections.abc import Callable

import numpy as np
import torch

Pair = tuple[torch.Tensor, torch.Tensor]


class CachedDataset:
    def __init__(self, images: np.ndarray, boxes: np.ndarray, transform: Callable) -> None:
        self.images, self.boxes, self.transform = images, boxes, transform

    def __len__(self) -> int:
        return len(self.images)

    def __getitem__(self, i: int) -> Pair:
        image, boxes = torch.as_tensor(self.images[i]), torch.as_tensor(self.boxes[i])
        image, boxes = self.transform(image, boxes)
        return image.clone(), boxes.clone()
