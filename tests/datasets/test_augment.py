import numpy as np
import pytest
import torch

from cropsweep.datasets.augment import Augmenter
from cropsweep.datasets.batches import epoch_order
from cropsweep.datasets.geometry import make_warps, warp_images
from cropsweep.datasets.preprocess import Preprocessor
from cropsweep.job import Augment, Train
from cropsweep.records import Preprocessing

CPU = torch.device("cpu")
OFF = Train(augment=False).augment


def augmented(settings, images, seed=0, view=1, positions=slice(None)):
    augmenter = Augmenter(settings, images.shape[2:], seed, CPU)
    return augmenter(images[positions].clone(), torch.tensor(augmenter.draw(view, len(images))[positions]))


@pytest.fixture
def images():
    return torch.rand(12, 3, 24, 40, generator=torch.Generator().manual_seed(0))


def test_rotation_on_a_wide_canvas_matches_numpy():
    image = torch.rand(1, 3, 20, 40)
    quarter = make_warps((20, 40), np.ones((1, 2)), np.array([90.0]), np.ones(1), np.zeros((1, 2)))
    turned = warp_images(image, torch.tensor(quarter))[..., 10:30]
    np.testing.assert_allclose(turned, np.rot90(image[..., 10:30].numpy(), axes=(2, 3)), atol=1e-4)


@pytest.mark.parametrize("name", [name for name in Augment.model_fields if name != "mosaic"])
def test_each_augmentation_acts_and_ignores_how_the_batch_is_divided(name, images):
    settings = OFF.model_copy(update={name: 30 if name == "rotate" else 0.5})
    whole = augmented(settings, images)
    assert (whole - images).abs().max() > 0.05
    torch.testing.assert_close(augmented(settings, images, positions=slice(5, 9)), whole[5:9])
    assert not torch.allclose(augmented(settings, images, seed=1), whole)
    assert not torch.allclose(augmented(settings, images, view=2), whole)


def test_the_default_keeps_colour_and_off_keeps_everything(images):
    leaf = torch.tensor([0.3, 0.6, 0.1])[:, None, None].expand(12, 3, 24, 40)
    changed = augmented(Augment(), leaf).mean((2, 3))
    hue = (changed[:, 0] - changed[:, 2]) / (changed[:, 1] - changed[:, 2])
    torch.testing.assert_close(hue, torch.full((12,), 0.4))
    assert torch.equal(augmented(OFF, images), images)


@pytest.mark.parametrize("seed", range(30))
def test_an_epoch_holds_every_sample_once_and_no_batch_too_small_to_share(seed):
    random = np.random.default_rng(seed)
    workers = int(random.integers(1, 5))
    size, count = int(random.integers(2 * workers, 40)), int(random.integers(2 * workers, 200))
    batches = epoch_order(count, size, seed, 1, workers)
    assert sorted(np.concatenate(batches)) == list(range(count))
    assert min(map(len, batches)) >= 2 * workers
    assert all(len(batch) == size for batch in batches[:-1])


def test_sixteen_bit_values_keep_their_range_and_the_aspect_ratio_is_padded():
    settings = Preprocessing(image_size=(4, 8), mean=(0, 0, 0), std=(1, 1, 1), deep_range=(29_000, 30_000))
    prepare = Preprocessor(settings, CPU)
    batch = prepare.to_device(prepare.stack([np.full((4, 4, 3), v, np.uint16) for v in (29_500, 29_550)]))
    torch.testing.assert_close(batch[:, 0, 0, 3], torch.tensor([0.5, 0.55]))
    torch.testing.assert_close(batch[:, 0, 0, 0], torch.full((2,), 128 / 255))


def test_a_sharp_shift_only_moves_pixels(images):
    settings, two_levels = OFF.model_copy(update={"shift": 0.2, "flip": 0.5}), images.round()
    augmenter = Augmenter(settings, (24, 40), 0, CPU, sharp=True)
    moved = augmenter(two_levels.clone(), torch.tensor(augmenter.draw(1, len(images))))
    assert not torch.equal(moved.round(), two_levels)
    torch.testing.assert_close(moved, moved.round(), atol=1e-4, rtol=0)
