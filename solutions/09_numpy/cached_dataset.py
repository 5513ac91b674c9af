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

from stridewise.course import also_right, mistake

Pair = tuple[torch.Tensor, torch.Tensor]


class CachedDataset:
    """torch.tensor always copies.

    So the transform gets a new copy of one sample, and it cannot change the cache.
    """

    def __init__(self, images: np.ndarray, boxes: np.ndarray, transform: Callable) -> None:
        self.images, self.boxes, self.transform = images, boxes, transform

    def __len__(self) -> int:
        return len(self.images)

    def __getitem__(self, i: int) -> Pair:
        return self.transform(torch.tensor(self.images[i]), torch.tensor(self.boxes[i]))


@also_right
class ImportsOnce:
    """from_numpy converts the whole cache without a copy.

    Each read then clones only its own sample.
    """

    def __init__(self, images: np.ndarray, boxes: np.ndarray, transform: Callable) -> None:
        self.images, self.boxes = torch.from_numpy(images), torch.from_numpy(boxes)
        self.transform = transform

    def __len__(self) -> int:
        return len(self.images)

    def __getitem__(self, i: int) -> Pair:
        return self.transform(self.images[i].clone(), self.boxes[i].clone())


@mistake(caught_by="test_the_images_are_left_alone", starter=True)
class ClonesAfterwards:
    """The result is a copy, but the transform wrote to the cache before the clone was made."""

    def __init__(self, images: np.ndarray, boxes: np.ndarray, transform: Callable) -> None:
        self.images, self.boxes, self.transform = images, boxes, transform

    def __len__(self) -> int:
        return len(self.images)

    def __getitem__(self, i: int) -> Pair:
        image, boxes = torch.as_tensor(self.images[i]), torch.as_tensor(self.boxes[i])
        image, boxes = self.transform(image, boxes)
        return image.clone(), boxes.clone()


@mistake(caught_by="test_the_boxes_are_left_alone")
class CopiesOnlyTheImage:
    """The image is copied, but the boxes are not.

    So the transform can still change the cached boxes.
    """

    def __init__(self, images: np.ndarray, boxes: np.ndarray, transform: Callable) -> None:
        self.images, self.boxes, self.transform = images, boxes, transform

    def __len__(self) -> int:
        return len(self.images)

    def __getitem__(self, i: int) -> Pair:
        return self.transform(torch.tensor(self.images[i]), torch.from_numpy(self.boxes[i]))


@mistake(caught_by="test_every_epoch_is_the_same")
class CopiesTheCache:
    """The caller's arrays do not change.

    But the transform changes the dataset's own copy, and the next epoch reads that copy again.
    """

    def __init__(self, images: np.ndarray, boxes: np.ndarray, transform: Callable) -> None:
        self.images, self.boxes = torch.tensor(images), torch.tensor(boxes)
        self.transform = transform

    def __len__(self) -> int:
        return len(self.images)

    def __getitem__(self, i: int) -> Pair:
        return self.transform(self.images[i], self.boxes[i])


@mistake(caught_by="test_each_read_has_its_own_memory")
class ReusesABuffer:
    """Every read uses the same buffer.

    A data loader reads several samples before it stacks them, so every image in the batch would be
    the last image.
    """

    def __init__(self, images: np.ndarray, boxes: np.ndarray, transform: Callable) -> None:
        self.images, self.boxes, self.transform = images, boxes, transform
        self.buffer = np.empty(images.shape[1:], dtype=np.float32)

    def __len__(self) -> int:
        return len(self.images)

    def __getitem__(self, i: int) -> Pair:
        self.buffer[:] = self.images[i]
        return self.transform(torch.from_numpy(self.buffer), torch.tensor(self.boxes[i]))


@mistake(caught_by="test_the_constructor_copies_nothing")
class MakesTheCacheContiguous:
    """For a contiguous cache, ascontiguousarray makes no copy.

    But it copies a whole cache that is transposed or that skips cells.
    """

    def __init__(self, images: np.ndarray, boxes: np.ndarray, transform: Callable) -> None:
        self.images, self.boxes = np.ascontiguousarray(images), np.ascontiguousarray(boxes)
        self.transform = transform

    def __len__(self) -> int:
        return len(self.images)

    def __getitem__(self, i: int) -> Pair:
        return self.transform(torch.tensor(self.images[i]), torch.tensor(self.boxes[i]))


@mistake(caught_by="test_a_read_copies_one_sample")
class TakesASample:
    """take returns a copy of one sample.

    But if the array is not contiguous, take first copies the whole array.
    """

    def __init__(self, images: np.ndarray, boxes: np.ndarray, transform: Callable) -> None:
        self.images, self.boxes, self.transform = images, boxes, transform

    def __len__(self) -> int:
        return len(self.images)

    def __getitem__(self, i: int) -> Pair:
        image, boxes = self.images.take(i, axis=0), self.boxes.take(i, axis=0)
        return self.transform(torch.from_numpy(image), torch.from_numpy(boxes))


@mistake(caught_by="test_a_read_copies_one_sample")
class CopiesBeforeIndexing:
    """Every read copies all the samples, and then uses only one sample."""

    def __init__(self, images: np.ndarray, boxes: np.ndarray, transform: Callable) -> None:
        self.images, self.boxes, self.transform = images, boxes, transform

    def __len__(self) -> int:
        return len(self.images)

    def __getitem__(self, i: int) -> Pair:
        return self.transform(torch.tensor(self.images)[i], torch.tensor(self.boxes)[i])


@mistake(caught_by="test_a_negative_index_counts_from_the_end")
class SlicesOneSample:
    """For i = -1, the slice is -1:0, which is empty."""

    def __init__(self, images: np.ndarray, boxes: np.ndarray, transform: Callable) -> None:
        self.images, self.boxes, self.transform = images, boxes, transform

    def __len__(self) -> int:
        return len(self.images)

    def __getitem__(self, i: int) -> Pair:
        image, boxes = torch.tensor(self.images[i : i + 1]), torch.tensor(self.boxes[i : i + 1])
        return self.transform(image.squeeze(0), boxes.squeeze(0))


@mistake(caught_by="inputs")
class ConvertsTheResult:
    """The transform must get float32 tensors, but it may return any dtype.

    This code converts the result, so it does not return what the transform returned.
    """

    def __init__(self, images: np.ndarray, boxes: np.ndarray, transform: Callable) -> None:
        self.images, self.boxes, self.transform = images, boxes, transform

    def __len__(self) -> int:
        return len(self.images)

    def __getitem__(self, i: int) -> Pair:
        image, boxes = self.transform(torch.tensor(self.images[i]), torch.tensor(self.boxes[i]))
        return image.float(), boxes.float()
