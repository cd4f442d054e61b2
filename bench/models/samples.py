"""Real pictures, text and speech to check trained models on."""

import itertools
import wave
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

PHOTOGRAPHS = ("astronaut", "chelsea", "coffee", "rocket", "hubble_deep_field", "retina")
SENTENCES = (
    "The kiln must cool for two days before the door is opened.",
    "Rain is likely tomorrow.",
    "She repaired the bicycle, rode it to the coast, and came back by the last train on Sunday.",
    "Why do some glazes crack while others, fired on the same shelf, stay perfectly smooth?",
)
# Where Debian's alsa-utils puts its spoken channel names.
SPEECH_FOLDER = Path("/usr/share/sounds/alsa")
SAMPLE_RATE = 16000


def photographs(batch: int, height: int = 224, width: int = 224) -> np.ndarray:
    """Normalised [batch, 3, height, width]. A photograph that comes again is cropped tighter."""
    import skimage.data
    from PIL import Image

    pictures = []
    for index in range(batch):
        round_, position = divmod(index, len(PHOTOGRAPHS))
        image = Image.fromarray(getattr(skimage.data, PHOTOGRAPHS[position])())
        margin = 16 * round_
        box = (margin, margin, image.width - margin, image.height - margin)
        pictures.append(np.asarray(image.resize((width, height), box=box)) / 255)
    return normalise(np.stack(pictures))


def normalise(pictures: np.ndarray) -> np.ndarray:
    normalised = (pictures - (0.485, 0.456, 0.406)) / (0.229, 0.224, 0.225)
    return np.ascontiguousarray(normalised.transpose(0, 3, 1, 2), np.float32)


def crops(names: Sequence[str | Path], count: int) -> Iterator[np.ndarray]:
    """Seeded squares, each a batch of one. A string names a scikit-image or scikit-learn sample."""
    import skimage.data
    import sklearn.datasets
    from PIL import Image

    def load(name: str | Path) -> Image.Image:
        if isinstance(name, Path):
            return Image.open(name).convert("RGB")
        is_file = name.endswith(".jpg")
        data = (
            sklearn.datasets.load_sample_image(name) if is_file else getattr(skimage.data, name)()
        )
        return Image.fromarray(data[0] if isinstance(data, tuple) else data).convert("RGB")

    images, rng = list(map(load, names)), np.random.default_rng(0)
    for image in itertools.islice(itertools.cycle(images), count):
        side = int(min(image.size) * rng.uniform(0.35, 1))
        left, top = (int(rng.integers(size - side + 1)) for size in image.size)
        crop = image.resize((224, 224), box=(left, top, left + side, top + side))
        yield normalise(np.asarray(crop)[None] / 255)


def tokens(model: str, batch: int, repeats: int = 1) -> dict[str, np.ndarray]:
    """Sentences of different lengths, padded."""
    import transformers

    tokenizer = transformers.AutoTokenizer.from_pretrained(model)
    tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
    texts = [" ".join([sentence] * repeats) for sentence in SENTENCES[:batch]]
    return dict(tokenizer(texts, padding=True, return_tensors="np"))


def spectrograms(model: str, folder: Path, batch: int) -> np.ndarray:
    """From the first 16-bit mono WAV files in `folder`."""
    import scipy.signal
    import transformers

    sounds = []
    for path in sorted(folder.glob("*.wav"))[:batch]:
        with wave.open(str(path)) as file:
            sound = np.frombuffer(file.readframes(file.getnframes()), np.int16) / 32768
            sounds.append(scipy.signal.resample_poly(sound, SAMPLE_RATE, file.getframerate()))
    if len(sounds) < batch:
        raise FileNotFoundError(f"{folder} needs {batch} WAV files; install alsa-utils")
    extractor = transformers.AutoFeatureExtractor.from_pretrained(model)
    return extractor(sounds, sampling_rate=SAMPLE_RATE, return_tensors="np").input_features
