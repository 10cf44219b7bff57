"""The stages of a run. Each is computed on first use, and cached in memory and in the work directory."""

import contextlib
import dataclasses
import functools
import json
import logging
import time
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import jax
import numpy as np

import mlf_kelm_jax
from experiments import tuning
from experiments.config import Config
from experiments.detection import data as detection_data
from experiments.pretraining import catalogue, hard_examples
from experiments.pretraining import network as pretraining_network
from experiments.reporting import intervals
from mlf_kelm_jax import cnn, features, kelm, recognizer, selection, training
from mlf_kelm_jax._base import batching
from mlf_kelm_jax._io import npz
from mlf_kelm_jax.data import folders, gtsrb, synthetic
from mlf_kelm_jax.data.dataset import Dataset
from mlf_kelm_jax.errors import InputError
from mlf_kelm_jax.fitting import _memory_estimate, _negative_features, _pipeline, _sampling
from mlf_kelm_jax.fitting._features import Catalogue, TrainingFeatures

# The fraction of GTSDB's training scenes that --hard_examples leaves for validation, as the detector's training does.
SCENE_VALIDATION_FRACTION = 0.1
# The values that are combined with --seed, so that each consumer gets different hard examples.
_CNN_STREAM, _KERNEL_ELM_STREAM, _NEGATIVE_FEATURE_STREAM, _BOUNDARY_STREAM = 0, 1, 3, 4
# The most hard examples whose non-signs are clustered into negative features.
_MAX_NEGATIVE_FEATURE_EXAMPLES = 4000

_log = logging.getLogger(__name__)


class ScaledFeatures(NamedTuple):
    """The features of both splits, scaled with the statistics of the training split."""

    scaler: features.Scaler
    train: np.ndarray
    test: np.ndarray

    @classmethod
    def from_unscaled(cls, train: np.ndarray, test: np.ndarray, scaling: str) -> "ScaledFeatures":
        scaler = features.fit_scaler(train, scaling)
        return cls(scaler, features.scale(scaler, train), features.scale(scaler, test))


@dataclasses.dataclass(frozen=True)
class LayerExtractor:
    """Computes the flattened outputs of `network` that `names` selects, in one forward pass.

    The names are "mlf" (the multi-layer feature), "logits", "P6" (the last pooling layer) and "FC" (the dense layer).
    """

    network: cnn.Network
    names: tuple[str, ...]

    def __call__(self, variables: features.Variables, images: jax.Array) -> dict[str, jax.Array]:
        # XLA merges these passes, and eliminates the outputs that are not in `names`.
        logits, pooled = features.forward(self.network, variables, images)
        outputs = {"mlf": pooled, "logits": logits}
        for name, collection in ("P6", "intermediates"), ("FC", "layers"):
            if name in self.names:
                _, sown_arrays = features.sown(self.network, variables, images, collection)
                outputs[name] = sown_arrays[name]
        return {name: outputs[name].reshape(len(images), -1) for name in self.names}


class Run:
    """One trained CNN with its features and its kernel ELM, shared by all experiments.

    Attributes:
      seconds: the duration of each stage. A cached stage reports the duration of the run that computed it, which may
        have been on another machine.
      reused_stages: the names of the stages that were read from the work directory.
      tuning_task: the labels and the validation split.
      mirrored: the label of each class's horizontal flip, or None without --mirror.
      start: the variables of the model given as --start, or None.
      designs: the templates in --catalogue_dir, or None.
      hard_example_sources: the crops of --scene_dir and the typefaces, or None without --hard_examples.
    """

    def __init__(self, config: Config) -> None:
        self.config = config
        self.seconds: dict[str, float] = {}
        self.reused_stages: list[str] = []
        self._scaled_features: dict[str, ScaledFeatures] = {}
        with self.time_stage("data"):
            self.dataset = _load_dataset(config)
        for note in self.dataset.notes:
            _log.warning("Note: %s", note)

        class_count = len(self.dataset.class_names)
        self.network = config.network.clone(classes=class_count)
        self.tuning_task = tuning.Task.from_split(self.dataset.train, class_count, config)
        if config.mirror and self.dataset.mirrored is None:
            _log.warning("Note: --mirror has no effect, since this dataset defines no labels for flipped images.")
        self.mirrored = self.dataset.mirrored if config.mirror else None
        self.recipe = dataclasses.replace(config.recipe, mirrored=self.mirrored)
        initial_model = _load_initial_model(config, class_count)
        self.start = initial_model.variables if initial_model else None
        self._is_continuation = bool(initial_model and initial_model.general)
        self.designs = None
        if config.catalogue_dir:
            self.designs = catalogue.load_templates(config.catalogue_dir, self.dataset.class_names, config.cache_dir)
        self.hard_example_sources = None
        if config.scene_dir:
            typefaces = hard_examples.list_typefaces(config.font_dir)
            scenes = detection_data.load_splits(config.scene_dir, SCENE_VALIDATION_FRACTION)["train"]
            self.hard_example_sources = hard_examples.Sources(hard_examples.crop_scenes(scenes), typefaces)

        # A fit that exceeds the free memory fails now, and not after training.
        self.feature_dimension = features.dimension(self.network, config.image_format.shape)
        _memory_estimate.validate_fit(self.recipe, self.dataset.train, self.feature_dimension, class_count)

    @contextlib.contextmanager
    def time_stage(self, stage: str) -> Iterator[None]:
        """Records the duration of the context in `seconds[stage]`."""
        start_time = time.perf_counter()
        yield
        self.seconds[stage] = time.perf_counter() - start_time

    @functools.cached_property
    def trained(self) -> training.Trained:
        """The CNN, trained without the validation tracks."""
        config = self.config
        if self.start and config.frozen:
            return training.Trained(dict(self.start), [], 0.0, False)
        validation_mask = self.tuning_task.validation_mask
        split = self.dataset.train.take(~validation_mask)
        _log.info(
            "Training the CNN on %d images; %d are held out for validation.", len(split.labels), validation_mask.sum()
        )
        options: dict[str, Any] = {
            "checkpoint_dir": config.workdir / "checkpoints",
            "mirrored": self.mirrored,
            "start": self.start,
        }
        if self.designs:
            options |= {"renders": config.renders, "blend": config.blend, "is_continuation": self._is_continuation}
            images, labels = self._append_hard_examples(split.images, split.labels, _CNN_STREAM)
            trained = pretraining_network.train(
                self.network, images, labels, self.designs, config.image_format, config.training, **options
            )
        else:
            trained = training.train(self.network, split.images, split.labels, config.training, **options)
        if trained.resumed:
            self.reused_stages.append("training")
        self.seconds["training"] = trained.seconds
        return trained

    @functools.cached_property
    def fingerprint(self) -> str:
        """A digest of every input that affects the kernel ELM or its scores."""
        return npz.compute_fingerprint(
            self._feature_key, self.recipe, self.tuning_task.validation_mask, self.catalogue_fingerprint
        )

    @functools.cached_property
    def catalogue_fingerprint(self) -> str:
        """A digest of the templates and of the hard examples' inputs, with the number of images of each."""
        config = self.config
        counts = config.renders, config.classifier_renders, config.hard_examples, config.boundary_examples
        values = [*(self.designs or ()), *counts]
        if self.hard_example_sources:
            scene_crops, typefaces = self.hard_example_sources
            values += [scene_crops, *(np.fromfile(path, np.uint8) for path in typefaces if path)]
        return npz.compute_fingerprint(*values)

    @property
    def has_paper_classifier(self) -> bool:
        """Whether the kernel ELM is the paper's: exact, with no projection and no augmented or rendered samples."""
        recipe = self.recipe
        return not (recipe.views or recipe.metric or recipe.centres or recipe.clean < 1 or self.designs)

    def extract_layers(self, images: np.ndarray, *names: str) -> dict[str, np.ndarray]:
        """Returns the unscaled outputs of `LayerExtractor` for `images`."""
        extractor = LayerExtractor(self.network, names)
        return batching.map_rows(extractor, self.trained.variables, images, description="Features")

    @functools.cached_property
    def stages(self) -> _pipeline.Stages:
        """The stages of `fitting.fit`, each cached in the work directory."""
        recipe, split, validation_mask = self.recipe, self.dataset.train, self.tuning_task.validation_mask
        # The features do not depend on the solver's settings, so their key omits those.
        sample_index = recipe.make_sample_index(split, validation_mask)
        feature_settings = recipe.metric, recipe.scaling, recipe.seed, *sample_index, validation_mask
        features_key = npz.compute_fingerprint(self._feature_key, *feature_settings, self.catalogue_fingerprint)

        def load_or_compute(stage: str, compute: Callable[[], npz.Arrays]) -> npz.Arrays:
            if stage == "features":
                return self._load_or_compute_stage(stage, features_key, lambda: self._append_boundary_rows(compute()))
            return self._load_or_compute_stage(stage, self.fingerprint, compute)

        return _pipeline.Stages(
            self.config.image_format,
            self.network,
            self.trained.variables,
            split,
            self.dataset.class_names,
            recipe,
            validation_mask,
            load_or_compute,
            catalogue=self._render_catalogue if self.designs else None,
        )

    def get_scaled_features(self, layer: str = "mlf") -> ScaledFeatures:
        """Returns the scaled features of the unaugmented images, for the `layer` "mlf", "P6" or "FC"."""
        if layer in self._scaled_features:
            return self._scaled_features[layer]
        stage, layers = ("plain_features", ("mlf",)) if layer == "mlf" else ("end_layers", ("P6", "FC"))
        reuses_training_features = layer == "mlf" and self.has_paper_classifier
        splits = {"test": self.dataset.test}
        if not reuses_training_features:
            splits["train"] = self.dataset.train

        def compute() -> npz.Arrays:
            return {
                f"{split_name}/{name}": array
                for split_name, split in splits.items()
                for name, array in self.extract_layers(split.images, *layers).items()
            }

        key = npz.compute_fingerprint(self._feature_key, reuses_training_features)
        arrays = self._load_or_compute_stage(stage, key, compute)
        for name in layers:
            test = arrays.pop(f"test/{name}")
            if reuses_training_features:
                scaler = self.training_features.scaler
                scaled = ScaledFeatures(scaler, self.training_features.features, features.scale(scaler, test))
            else:
                scaled = ScaledFeatures.from_unscaled(arrays.pop(f"train/{name}"), test, self.recipe.scaling)
            self._scaled_features[name] = scaled
        return self._scaled_features[layer]

    @property
    def training_features(self) -> TrainingFeatures:
        """The kernel ELM's training samples."""
        return self.stages.training_features

    @property
    def trials(self) -> list[selection.Trial]:
        """The validation result of every γ and C in the grid, best first."""
        return self.stages.kernel_stages.trials

    @functools.cached_property
    def validation_model(self) -> recognizer.Recognizer:
        """The uncalibrated recogniser that is fitted without the validation tracks."""
        return self.stages.make_recognizer(self.stages.kernel_stages.fit_without_fold(self.tuning_task.validation_mask))

    @functools.cached_property
    def validation_accuracy(self) -> intervals.Results:
        """The accuracy of `validation_model` on the validation tracks, with an interval clustered by track."""
        groups = self.dataset.train.groups[self.tuning_task.validation_mask]
        return intervals.estimate_accuracy(self.stages.kernel_stages.validation_outputs.correct, groups)

    @functools.cached_property
    def model(self) -> recognizer.Recognizer:
        """The calibrated recogniser, with its kernel ELM fitted on every training image."""
        model = self.stages.model
        if not self.designs:
            return model
        compute = functools.partial(self._compute_negative_features, model)
        arrays = self._load_or_compute_stage("negative_features", self.fingerprint, compute)
        return model._replace(negative_features=arrays["features"])

    def score_images(self, images: np.ndarray, model: recognizer.Recognizer) -> npz.Arrays:
        """Returns the "scores" of `model`'s kernel ELM and the CNN's "logits", from one forward pass."""
        layers = self.extract_layers(images, "mlf", "logits")
        scores = kelm.scores(model.classifier, features.embed(model.scaler, model.projection, layers["mlf"]))
        return {"scores": np.asarray(scores), "logits": layers["logits"]}

    @property
    def test_scores(self) -> np.ndarray:
        """The kernel ELM's scores for the test split."""
        return self._test_outputs["scores"]

    @property
    def softmax_predictions(self) -> np.ndarray:
        """The labels that the CNN's softmax predicts for the test split."""
        return self._test_outputs["logits"].argmax(1)

    def tune_elm(self, layer: str) -> tuning.SearchResult:
        """Returns the ELM's gain and C with the best validation accuracy on the features of `layer`."""
        train, hidden_size, seed = self.get_scaled_features(layer).train, self.config.elm_hidden, self.config.seed

        def compute() -> npz.Arrays:
            return {"choice": np.array(json.dumps(tuning.search_elm(self.tuning_task, train, hidden_size, seed)))}

        key = npz.compute_fingerprint(self.fingerprint, hidden_size, seed, tuning.ELM_GAINS, tuning.ELM_CS)
        arrays = self._load_or_compute_stage(f"elm_tuning_{layer}", key, compute)
        return tuning.SearchResult(*json.loads(arrays["choice"].item()))

    def _load_or_compute_stage(self, stage: str, key: str, compute: Callable[[], npz.Arrays]) -> npz.Arrays:
        """Returns the arrays that the work directory has for `stage` and `key`, after computing them if necessary."""

        def compute_with_duration() -> npz.Arrays:
            with self.time_stage(stage):
                arrays = compute()
            return arrays | {"seconds": np.array(self.seconds[stage])}

        arrays = npz.load_or_compute(self.config.workdir / "cache" / f"{stage}-{key}.npz", compute_with_duration)
        if stage not in self.seconds:
            self.reused_stages.append(stage)
        self.seconds[stage] = float(arrays.pop("seconds"))
        return arrays

    def _render_catalogue(self) -> Catalogue | None:
        """Renders the kernel ELM's catalogue images: --classifier_renders of the templates, then the hard examples."""
        if not self.designs:
            return None

        def compute_logits(images: np.ndarray) -> np.ndarray:
            return self.extract_layers(images, "logits")["logits"]

        config = self.config
        renders = catalogue.render_catalogue(
            self.designs, config.image_format, compute_logits, count=config.classifier_renders, seed=self.recipe.seed
        )
        images, labels = self._append_hard_examples(renders.images, renders.labels, _KERNEL_ELM_STREAM)
        return renders._replace(images=images, labels=labels, hard_example_count=config.hard_examples)

    def _append_boundary_rows(self, arrays: npz.Arrays) -> npz.Arrays:
        """Returns the `TrainingFeatures` in `arrays` with --boundary_examples more rows, under the same projection."""
        config, sources, templates = self.config, self.hard_example_sources, self.designs
        if not (config.boundary_examples and sources and templates):
            return arrays
        examples = hard_examples.generate_examples(
            sources,
            templates,
            config.image_format,
            count=config.boundary_examples,
            seed=(config.seed, _BOUNDARY_STREAM),
            kind_weights=hard_examples.BOUNDARY_KIND_WEIGHTS,
        )
        embedding = features.Scaler(arrays["mean"], arrays["factor"]), arrays.get("projection")
        rows = _sampling.embed_images(self.network, self.trained.variables, examples.images, embedding)
        labels = np.where(examples.labels < templates.class_count, examples.labels, _sampling.NO_CLASS)
        return arrays | {
            "extra": np.concatenate([arrays["extra"], rows]),
            "extra_labels": np.concatenate([arrays["extra_labels"], labels]),
        }

    def _compute_negative_features(self, model: recognizer.Recognizer) -> npz.Arrays:
        """Returns the "features" of the templates and of any non-signs, with which later fits flag unknown inputs."""
        config, sources, templates = self.config, self.hard_example_sources, self.designs
        assert templates is not None
        model = _negative_features.add_catalogue_negatives(model, templates.images, seed=config.seed)
        parts = [np.asarray(model.negative_features)]
        if sources:
            count = min(config.hard_examples, _MAX_NEGATIVE_FEATURE_EXAMPLES)
            seed = config.seed, _NEGATIVE_FEATURE_STREAM
            examples = hard_examples.generate_examples(sources, templates, config.image_format, count=count, seed=seed)
            parts.append(hard_examples.compute_non_sign_features(model, examples))
        return {"features": np.concatenate(parts)}

    def _append_hard_examples(
        self, images: np.ndarray, labels: np.ndarray, stream: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """Returns `images` and `labels`, followed by --hard_examples examples from the random `stream`."""
        config, sources = self.config, self.hard_example_sources
        if not (sources and self.designs):
            return images, labels
        examples = hard_examples.generate_examples(
            sources, self.designs, config.image_format, count=config.hard_examples, seed=(config.seed, stream)
        )
        return np.concatenate([images, examples.images]), np.concatenate([labels, examples.labels])

    @functools.cached_property
    def _feature_key(self) -> str:
        """A digest of the release, the CNN and the dataset."""
        weights = map(np.asarray, jax.tree.leaves(self.trained.variables))
        return npz.compute_fingerprint(
            mlf_kelm_jax.__version__,
            cnn.describe_network(self.network),
            *weights,
            *self.dataset.train,
            *self.dataset.test,
        )

    @functools.cached_property
    def _test_outputs(self) -> npz.Arrays:
        model = self.model  # Fitted first, so that the duration of "scoring" excludes the fit.
        compute = functools.partial(self.score_images, self.dataset.test.images, model)
        return self._load_or_compute_stage("scoring", self.fingerprint, compute)


def _load_initial_model(config: Config, class_count: int) -> recognizer.Recognizer | None:
    """Returns the model given as --start, after checking that its CNN matches this run's."""
    if config.start is None:
        return None
    model = recognizer.load(config.start)
    has_same_architecture = model.network.clone(classes=config.network.classes) == config.network
    if not has_same_architecture or model.image_format != config.image_format:
        raise InputError(f"--start: the CNN of {config.start} has another architecture or image format than this run.")
    if config.frozen and model.network.classes != class_count:
        raise InputError(
            f"--frozen: the CNN of {config.start} has {model.network.classes} classes, expected {class_count}."
        )
    return model


def _load_dataset(config: Config) -> Dataset:
    name = config.dataset.lower()
    if name == "synthetic":
        return synthetic.load(config.image_format, tracks=config.synthetic_tracks, seed=config.seed)
    if name == "gtsrb" and config.data_dir:
        if gtsrb.is_present(config.data_dir):
            return gtsrb.load(config.data_dir, config.image_format, cache_dir=config.cache_dir)
        if config.workdir.resolve().is_relative_to(config.data_dir.resolve()):
            raise InputError(
                f"--workdir={config.workdir} is inside --data_dir={config.data_dir}, where its figures would be read "
                "as training images. Use another --workdir."
            )
        dataset = folders.dataset(
            config.data_dir, config.image_format, seed=config.validation_seed, cache_dir=config.cache_dir
        )
        # A custom dataset is named after its directory, but results under the name GTSRB must be the benchmark's.
        return dataset._replace(name="custom dataset") if dataset.name.lower() == "gtsrb" else dataset

    # Importing TensorFlow Datasets is slow, and other runs must work without it.
    from mlf_kelm_jax.data._tfds import loading

    data_dir = config.data_dir or config.cache_dir / "tfds"
    tfds_name = name if name == "gtsrb" else config.dataset
    return loading.load(tfds_name, config.image_format, data_dir=data_dir, cache_dir=config.cache_dir)
