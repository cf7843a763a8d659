"""Every setting, with its type, default and meaning. docs/config.md is generated from here."""

import re
from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import Field, PrivateAttr, model_validator

from heptrkx.settings.data import DataSettings
from heptrkx.settings.values import (
    Amount,
    Count,
    Data,
    Fanout,
    FieldGiven,
    Folder,
    Id,
    Names,
    Positive,
    Seconds,
    Section,
    Share,
    Size,
    Symmetry,
    Trackers,
    Whole,
    one_of,
)
from heptrkx.specs.engines import ENGINES
from heptrkx.specs.methods import METHODS
from heptrkx.specs.models import MODELS, USER_MODULE, ModelSpec
from heptrkx.specs.tasks import TASKS

LOSSES = ("cross_entropy", "focal")
_IMPORT_PATH = re.compile(r"[\w.]+:[\w.]+")


class SimulationSettings(Section):
    events: Count = 80
    """Events to simulate when `data.train` is null."""
    particles: Count = 500
    """Typical particles an event."""
    spread: Amount = 0.25
    """Standard deviation of the logarithm of an event's particle count."""
    noise: Amount = 0.05
    """Noise hits for each particle hit."""
    seed: Whole = 0
    """Seed of the simulated events."""
    generator: Literal["builtin", "acts", "telescope"] = "builtin"
    """For raw hits: `acts` is ACTS's Fatras in TrackML's detector, `telescope` a forward one."""
    particles_from: Data | None = None
    """For `acts`: CSV tables of particles, one an event. Null draws the particles at random."""
    pileup: Annotated[Positive, Field(le=100)] = 1.0
    """How many of those tables' worth of collisions an event has."""
    vertex_spread: Amount = 55.0
    """Standard deviation, in mm, of where along the beam the collisions are placed."""
    field: Literal["uniform", "solenoid"] = "uniform"
    """For `acts`: 2 T throughout, or falling off towards the ends of the coil as TrackML's does."""
    overlaps: Share = 0.0
    """For `builtin`: the share of layer crossings that leave a second hit, on another module."""
    displaced: Share = 0.0
    """The share of the drawn particles that are born away from the beam."""

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.particles_from and self.generator != "acts":
            raise ValueError("simulation.particles_from needs simulation.generator=acts")
        if self.field != "uniform" and self.generator != "acts":
            raise ValueError("simulation.field needs simulation.generator=acts")
        if self.pileup != 1 and not self.particles_from:
            raise ValueError("simulation.pileup needs simulation.particles_from")
        if self.displaced and self.particles_from:
            raise ValueError("simulation.displaced is for drawn particles, not for tables")
        if self.overlaps and self.generator != "builtin":
            raise ValueError("simulation.overlaps is for `builtin`; other modules overlap anyway")
        return self


class BuildSettings(Section):
    method: Literal["auto", "cuts", "triplets", "learned", "following"] = "auto"
    """`following` suits a layered barrel, `learned` any detector. `auto` chooses by the hits."""
    detector: Literal["pixel", "full"] = "pixel"
    """Which of TrackML's layers to use, without `build.layer_pairs`. `following` implies `full`."""
    layer_pairs: Folder | list[tuple[Id, Id, Id, Id]] | None = None
    """Rows of inner volume, inner layer, outer volume, outer layer; a CSV of them; or `learn`."""
    phi_slope_max: Positive = 6e-4
    """Largest abs(dphi / dr), in radians a mm."""
    z0_max: Positive = 15000.0
    """Largest abs(z), in mm, at which a segment's line meets the beam."""
    max_length: Positive = 300.0
    """Longest segment in mm, between hits that have no layer ids."""
    pt_min: Positive | None = None
    """Keep only hits of particles above this pT in GeV, one a particle and layer. Uses truth."""
    phi_sectors: Count = 1
    """Graphs an event around the beam. An edge goes with its receiver, so none is lost."""
    eta_sectors: Count = 1
    """Graphs an event along the beam, equal in eta between -4 and 4."""
    field_tesla: Positive = 2.0
    """The solenoid's field, for reporting the pT that the slope cut aims at."""
    pt_target: Literal["auto"] | Positive | None = "auto"
    """Fit for particles above this pT in GeV, or all if null. Naming `triplets` implies 0.9."""
    segment_efficiency: Annotated[Share, Field(ge=0.5)] = 0.995
    """For `learned`: the share of those particles' true segments that the graphs are to keep."""
    max_edges_per_hit: Count = 8
    """For `learned`: the most edges that start at a hit. It wins where both cannot hold."""
    window_efficiency: Annotated[Share, Field(ge=0.5)] = 0.999
    """For `triplets`: the share of those particles' triplets that each window is to keep."""
    windows_by_layer: bool = False
    """For `triplets`: fit windows for each middle layer, where the sensors' resolutions differ."""
    second_pass: bool = True
    """For `triplets`: search the unused hits again, for particles born away from the beam."""
    second_efficiency: Annotated[Share, Field(ge=0.5)] | None = None
    """The share of triplets that the second pass's windows keep. Null makes them generous."""
    filter_cut: Annotated[Share, Field(gt=0)] = 0.01
    """Triplets that the filter scores above this become seeds, or in `triplets` edges."""
    filter_hidden: Count = 32
    """The width of the triplet filter's three hidden layers."""
    filter_steps: Count = 4000
    """The most steps that a triplet filter is trained for. The embeddings take three quarters."""

    @property
    def target_pt(self) -> float | None:
        return None if self.pt_target == "auto" else self.pt_target

    @property
    def possible_methods(self) -> list[str]:
        """List the methods on which every given key has an effect."""
        given = self.model_fields_set - {"method"}
        if len(given) + 1 == len(type(self).model_fields):  # as in a dump, which chose nothing
            given = set()
        able = [name for name in METHODS if not self.idle_keys(dict(self), name)]
        return [name for name in able if given <= set(METHODS[name].keys)] or able

    @classmethod
    def idle_keys(cls, values: Mapping[str, Any], method: str) -> list[str]:
        """List the keys that are not at their defaults, but have no effect on this method."""
        live = {"method", *METHODS[method].keys}
        live -= set() if values.get("second_pass", True) else {"second_efficiency"}
        idle = (key for key in cls.model_fields if key not in live)
        return [key for key in idle if values.get(key) not in (None, cls.model_fields[key].default)]

    @classmethod
    def from_saved(cls, saved: Mapping[str, Any]) -> "BuildSettings":
        """Read those of a store or a run, which may lack the method and hold idle keys."""
        values = {"method": "cuts", "pt_target": None, **saved}
        idle = cls.idle_keys(values, values["method"])
        return cls(**{key: value for key, value in values.items() if key not in idle})

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.method == "auto" and not self.possible_methods:
            keys = (
                key
                for key, value in self
                if key != "method" and value != type(self).model_fields[key].default
            )
            raise ValueError(f"no one build.method uses all of build.{', build.'.join(keys)}")
        for key in self.idle_keys(dict(self), self.method) if self.method != "auto" else ():
            users = [name for name, spec in METHODS.items() if key in spec.keys]
            if self.method in users:
                raise ValueError(f"build.{key} has no effect without build.second_pass")
            raise ValueError(
                f"build.{key} has no effect on build.method={self.method}; it is for "
                + " and ".join(users)
            )
        return self


class BatchingSettings(Section):
    mode: Literal["bucket", "pad", "pack"] = "bucket"
    """How a replica's graphs are shaped: each to a ladder, all to one shape, or joined."""
    graphs_per_step: Literal["auto"] | Count = "auto"
    """Graphs a step across all ranks. `auto` suits the data and the ranks, and then stays."""
    max_shapes: Count = 6
    """Most shapes on the ladder. XLA compiles each once."""
    share_graphs: bool = True
    """Let replicas share a graph, exactly, where a step has too few or one is too large."""


class SamplingSettings(Section):
    fanout: Fanout | None = None
    """Neighbours a node at each hop from the seeds, or -1 for all. Null trains on whole graphs."""
    batch_size: Count = 1024
    """Most seed edges or nodes in a sample. A sample counts as one graph of a step."""
    read_ahead: Literal["auto"] | Annotated[Whole, Field(le=1024)] = "auto"
    """Samples that share each pass over a store on disk. `auto` is 0 where memory holds it."""
    evaluation: Literal["exact", "sampled"] = "exact"
    """How a run that samples scores a graph that is too large to score whole."""


class ModelSettings(Section):
    name: str = "interaction"
    """`interaction`, `heptrkx`, `gcn`, `sage`, `gat`, `perceptron`, or `package.module:Class`."""
    task: str = "edge"
    """`edge` scores edges, and `node` classifies nodes. `triplet` is for the earlier stages."""
    hidden: Count | None = None
    """Width of the node and edge state. Null is the model's own."""
    steps: Count | None = None
    """Hops: rounds of message passing. Null is the model's own."""
    heads: Count | None = None
    """Attention heads of `gat`, which share its width. Null is 4."""
    reversible: bool = False
    """Make the hops of `interaction` coupling layers, which `invert` can run backwards."""
    coupling: Literal["additive", "affine"] = "additive"
    """The kind of coupling in a reversible model."""
    directed: bool | None = None
    """Let scores depend on each edge's direction. Null is true for `triplets` and `learned`."""
    inputs: Literal["auto", "barrel", "fitted"] = "auto"
    """What is derived from positions: for a barrel around z, or in a geometry fitted to tracks."""
    dropout: Share = 0.0
    """Share of node values that each hop of a built-in model drops in training."""
    options: dict[str, Any] = Field(default_factory=dict)
    """Keyword arguments for your own module."""

    @property
    def built_in(self) -> bool:
        return self.name in MODELS

    @property
    def spec(self) -> ModelSpec:
        return MODELS.get(self.name, USER_MODULE)

    @property
    def reach(self) -> int | None:
        """How many hops from a target can affect its score. None for a user's module."""
        if not self.built_in or self.steps is None:
            return None
        return self.steps * (2 if self.reversible else 1)

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if not self.built_in and not _IMPORT_PATH.fullmatch(self.name):
            names = ", ".join(MODELS)
            raise ValueError(f"model.name {self.name!r} is none of {names}, package.module:Class")
        if self.task not in TASKS:
            raise ValueError(f"model.task is {self.task!r}, but should be {' or '.join(TASKS)}")
        if not (self.spec.scores_edges or TASKS[self.task].on_nodes):
            raise ValueError(f"model.name={self.name} looks at nodes alone; set model.task=node")
        if self.reversible and not self.spec.reversible:
            able = " or ".join(name for name, spec in MODELS.items() if spec.reversible)
            raise ValueError(f"model.reversible needs model.name={able}, not {self.name}")
        if self.reversible and self.hidden is not None and self.hidden % 2:
            raise ValueError("model.reversible halves the state, so model.hidden must be even")
        if self.coupling != "additive" and not self.reversible:
            raise ValueError("model.coupling needs model.reversible=true")
        if self.heads and "model.heads" not in self.spec.defaults:
            able = " or ".join(k for k, spec in MODELS.items() if "model.heads" in spec.defaults)
            raise ValueError(f"model.heads is for model.name={able}, not {self.name}")
        if self.heads and self.hidden and self.hidden % self.heads:
            raise ValueError(f"model.hidden must be a multiple of the {self.heads} model.heads")
        if self.options and self.built_in:
            raise ValueError(f"model.options is for your own module, not for {self.name}")
        if self.inputs != "auto" and not self.built_in:
            raise ValueError("model.inputs is for built-in models, which derive their own")
        if self.dropout and not self.built_in:
            raise ValueError("model.dropout is for built-in models; use model.options")
        return self


class TrainSettings(Section):
    epochs: Literal["auto"] | Count | None = None
    """Null is 10, and `auto` suits the data's size. Both grow with the graphs a step."""
    max_steps: Count | None = None
    """The run's length in steps. When set it wins over `train.epochs`."""
    time_limit: Seconds | None = None
    """Seconds, or a time as Slurm writes it, after which this job checkpoints and stops."""
    seed: Whole = 0
    """Seed of the weights, the order of graphs, the held-out tenth and dropout."""
    learning_rate: Positive | None = None
    """The peak learning rate. Null suits the model, the optimiser and the graphs a step."""
    schedule: Literal["linear", "cosine", "constant"] | None = None
    """`linear` and `cosine` warm up for 5% of the run, then fall to 0. Null is the model's own."""
    optimiser: Annotated[
        Literal["shampoo", "adam", "adamw", "sgd"] | None, one_of("shampoo", "adam", "adamw", "sgd")
    ] = None
    """What updates the weights. Null is the model's own."""
    weight_decay: Amount = 0.0
    """Of every weight. `adam` and `sgd` add it to the gradient, and the others apply it apart."""
    momentum: Share = 0.0
    """For `sgd`."""
    loss: Annotated[str, one_of(*LOSSES)] = "cross_entropy"
    """`cross_entropy`, `focal`, or your own as `package.module:function`."""
    focal_gamma: Positive = 2.0
    """For `focal`: a target weighs (1 - the probability of its true class) to this power."""
    callbacks: Names = Field(default_factory=list)
    """Subclasses of `heptrkx.Callback`, each as `package.module:Class`."""
    clip_norm: Amount | None = None
    """Largest gradient norm; 0 does not clip. Null suits the model and the optimiser."""
    true_edge_weight: Positive | None = None
    """Loss weight of a true edge. Null is the model's own."""
    fake_edge_weight: Positive = 1.0
    """Loss weight of a fake edge."""
    validate_epochs: Literal["auto"] | Count | None = None
    """Epochs between validations. `auto` gives about five, and null is as above or else 1."""
    patience: Count | None = None
    """End the run after this many validations in a row without a lower loss."""
    average_steps: Count | None = None
    """Validate and save the weights averaged over so many steps. Null is 100 for Shampoo, or 1."""
    augment: Literal["auto"] | list[Symmetry] = Field(default_factory=list)
    """Random symmetries of each training graph. `auto` is both flips, where the features allow."""
    low_pt: Positive | None = None
    """True edges of particles below this pT, in GeV, weigh `train.low_pt_weight` times as much."""
    low_pt_weight: Amount = 0.0
    """0 masks those edges out of the loss."""
    init_from: Folder | None = None
    """Fine-tune this run folder or pretrained model. It passes on the settings that you omit."""

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.low_pt_weight and not self.low_pt:
            raise ValueError("train.low_pt_weight needs train.low_pt")
        if self.momentum and self.optimiser != "sgd":
            raise ValueError("train.momentum needs train.optimiser=sgd")
        if self.focal_gamma != 2 and self.loss != "focal":
            raise ValueError("train.focal_gamma needs train.loss=focal")
        if self.loss not in LOSSES and not _IMPORT_PATH.fullmatch(self.loss):
            names = ", ".join(LOSSES)
            raise ValueError(
                f"train.loss {self.loss!r} is none of {names}, package.module:function"
            )
        for name in self.callbacks:
            if not _IMPORT_PATH.fullmatch(name):
                raise ValueError(f"train.callbacks has {name!r}, which is not package.module:Class")
        return self


class TrackSettings(Section):
    builder: Literal[
        "auto", "components", "junctions", "walk", "layers", "chains", "claims", "shared"
    ] = "auto"
    """`auto` is `claims` after `following`, `layers` after `triplets`, `chains` after `learned`."""
    overlap: Amount = 8.0
    """How far apart, in mm, a track's hits on overlapping modules may be. A fit may raise it."""
    score_cut: Literal["fit"] | Share = 0.5
    """Edges that score above this are used. `fit` chooses it at each validation, and saves it."""
    min_hits: Count = 3
    """Fewest hits of a track."""
    min_pt: Positive | None = None
    """For speed, leave out the passes for particles below this pT in GeV. Null runs them all."""
    field: FieldGiven = None
    """Tesla along the beam, or a map of r, z, br and bz, for the fit. Null fits it in training."""
    particle_min_hits: Count = 3
    """Fewest hits of a particle that counts in the efficiency."""
    particle_min_pt: Positive | None = None
    """Lowest pT of such a particle, in GeV."""
    particle_max_eta: Positive | None = None
    """Largest abs(eta) of such a particle."""
    scored: Literal["all", "targets"] = "all"
    """Which tracks count in the rates: all, or those that have most hits from such a particle."""
    fake: Literal["unmatched", "impure"] = "unmatched"
    """A fake track matches no particle; or, if `impure`, none gave it over half of its hits."""

    def at_cut(self, score_cut: float | None) -> "TrackSettings":
        return self.model_copy(update={"score_cut": score_cut})


class RuntimeSettings(Section):
    device: Annotated[Literal["auto", "cpu", "gpu", "tpu"], one_of("cpu", "gpu", "tpu")] = "auto"
    """What computes. `auto` is a GPU or TPU if TensorFlow can use one; a named one must work."""
    engine: Literal["auto", "fused", "xla", "tf"] = "auto"
    """What runs the model. `auto` is the fastest that serves this model on this machine."""
    activations: Literal["auto", "keep", "recompute", "invert"] = "auto"
    """How the backward pass gets its inputs. `auto` is the fastest that fits, shape by shape."""
    memory_budget: Size | None = None
    """Per process, such as `4GB`. Null shares the cgroup's or machine's limit, or is the GPU's."""
    precision: Literal["float32", "bfloat16", "tf32"] = "float32"
    """Of products: `bfloat16` on `fused` or `xla`, `tf32` on GPUs. Sums stay float32."""
    threads: Count | None = None
    """Compute threads per process. Null shares the cores among local ranks."""
    profile: bool = False
    """Write a TensorBoard trace of a few steps."""


class DistributedSettings(Section):
    mode: Literal["auto", "single", "horovod", "mirrored", "multi_worker", "tpu"] = "auto"
    """The backend. `auto` follows the launcher, TF_CONFIG, `distributed.tpu` and the GPUs."""
    replicas: Count | None = None
    """For `mirrored`: this many GPUs, or logical CPU devices without any. Null is all GPUs."""
    tpu: str | None = None
    """For `tpu`: its name or address, or `local` on a TPU VM."""
    zone: str | None = None
    """For `tpu`: its cloud zone."""
    stall_timeout: Seconds = 600.0
    """Seconds that ranks wait for another in training before they name it and end the job."""


class OutputSettings(Section):
    dir: Folder | None = None
    """The run folder. Null is `runs/<config name>-<hash of what affects the result>`."""
    checkpoint_steps: Count = 200
    """Checkpoint after every so many steps, and on stopping."""
    checkpoint_seconds: Seconds = 300.0
    """Also checkpoint when the last one is this old."""
    keep_checkpoints: Count = 3
    """How many of the latest checkpoints stay, beside the best."""
    trackers: Trackers = Field(default_factory=list)
    """Any of `mlflow` and `wandb`, which their usual environment variables set up."""


class Config(Section):
    """All the settings of a run. `load_config` builds one from YAML and overrides."""

    data: DataSettings = DataSettings()
    simulation: SimulationSettings = SimulationSettings()
    build: BuildSettings = BuildSettings()
    batching: BatchingSettings = BatchingSettings()
    sampling: SamplingSettings = SamplingSettings()
    model: ModelSettings = Field(default_factory=ModelSettings)
    train: TrainSettings = TrainSettings()
    tracks: TrackSettings = TrackSettings()
    runtime: RuntimeSettings = RuntimeSettings()
    distributed: DistributedSettings = DistributedSettings()
    output: OutputSettings = OutputSettings()
    _name: str = PrivateAttr("default")  # the file's stem, which names the run folder

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        model, runtime = self.model, self.runtime
        if runtime.activations == "invert" and not model.reversible:
            raise ValueError("runtime.activations=invert needs model.reversible=true")
        if self.sampling.fanout and self.data.oversize == "split":
            raise ValueError("sampling.fanout and data.oversize=split are alternatives; set one")
        if not TASKS[model.task].on_nodes and (self.data.node_target != "auto" or self.data.pt_cut):
            raise ValueError("data.node_target and data.pt_cut need model.task=node")
        for_tracks = self.train.low_pt or self.tracks.score_cut == "fit"
        if for_tracks and not TASKS[model.task].makes_tracks:
            raise ValueError("train.low_pt and tracks.score_cut=fit need model.task=edge")
        if not model.built_in:
            for key, value in (("activations", "recompute"), ("precision", "bfloat16")):
                if getattr(runtime, key) == value:
                    raise ValueError(f"runtime.{key}={value} needs a built-in model.name")
            if self.data.oversize == "split" and self.data.halo is None:
                raise ValueError(f"data.oversize=split needs data.halo: {model.name}'s depth")
        if runtime.engine != "auto":
            self._check_engine()
        self._check_device()
        return self

    def _check_device(self) -> None:
        device, mode, tpu = self.runtime.device, self.distributed.mode, self.distributed.tpu
        if device == "tpu" and mode not in ("auto", "tpu"):
            raise ValueError(f"runtime.device=tpu needs distributed.mode=tpu or auto, not {mode}")
        if device in ("cpu", "gpu") and (tpu or mode == "tpu"):
            key = "distributed.tpu" if tpu else "distributed.mode"
            raise ValueError(f"runtime.device is {device}, but {key} asks for a TPU")

    def _check_engine(self) -> None:
        runtime, served = self.runtime, self.model.spec.engines
        needs = {
            f"model.name={self.model.name}": list(served),
            f"runtime.precision={runtime.precision}": [
                name for name in served if runtime.precision in ENGINES[name].precisions
            ],
        }
        if runtime.activations != "auto":
            needs[f"runtime.activations={runtime.activations}"] = [
                name for name in served if runtime.activations in ENGINES[name].activations
            ]
        if self.distributed.mode == "tpu":
            needs["distributed.mode=tpu"] = [x for x in served if "TPU" in ENGINES[x].devices]
        for setting, able in needs.items():
            if runtime.engine not in able:
                raise ValueError(
                    f"{setting} needs runtime.engine={' or '.join(able)}, not {runtime.engine}"
                )
