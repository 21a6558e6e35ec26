"""What the settings that several algorithms have mean, and when they have no effect.

Each algorithm lists them again, with its own defaults, in its learner's file.
"""

import math
from typing import Literal

from jaxrl.errors import ConfigError
from jaxrl.settings import Need, Settings, only_if, setting

Torso = Literal["mlp", "cnn", "nature"]
Activation = Literal["tanh", "relu", "elu", "gelu", "swish"]
ChannelAxis = Literal["auto", "first", "last"]
Precision = Literal["default", "bfloat16"]

# Learners and collectors give these facts to `Settings.without_effect`.
CONTINUOUS = only_if("continuous", reason="with discrete actions")
TORSO = only_if("builds_torso", reason="with your own network=")
HEAD = only_if("builds_head", reason="with your own network=")
RATE = only_if(
    "takes_rate", reason="with a finished optimizer=; pass a function of the rate, such as optax.adam"
)

VINE = only_if("sampling", "vine")
SINGLE_PATH = Need("with sampling='vine'", lambda known: known.get("sampling") != "vine")
STEPS = Need("with one gradient step per update", lambda x: x["num_epochs"] * x["num_minibatches"] > 1)
_GSDE = HEAD, CONTINUOUS, only_if("gsde")
_CNN = TORSO, only_if("torso", "cnn")
_IMAGES = TORSO, Need("with torso='mlp'", lambda known: known["torso"] != "mlp")
_DENSE = TORSO, Need("without hidden dense layers", lambda known: bool(known["hidden_sizes"]))
_SAMPLED = only_if("samples_actions", reason="while every action is tried; set num_branches to sample them")


class TorsoSettings(Settings):
    torso: Torso = setting("mlp", "The kind of network; nature is DQN's for Atari.", needs=[TORSO])
    hidden_sizes: tuple[int, ...] = setting(
        (64, 64), "Widths of the dense layers.", at_least=1, needs=[TORSO]
    )
    channels: tuple[int, ...] = setting((16,), "Widths of the convolutions.", at_least=1, needs=_CNN)
    channel_axis: ChannelAxis = setting(
        "auto", "An image's channel axis; auto goes by its shape.", needs=_IMAGES
    )
    activation: Activation = setting("tanh", "Applied after each hidden layer.", needs=[TORSO])
    layer_norm: bool = setting(False, "Normalise each hidden layer before its activation.", needs=[TORSO])
    precision: Precision = setting("default", "Of the hidden products; weights stay float32.", needs=_DENSE)


class ActorSettings(TorsoSettings):
    initial_log_std: float = setting(
        -0.5, "First log spread of actions.", static=True, at_least=-20, at_most=20, needs=[HEAD, CONTINUOUS]
    )
    gsde: bool = setting(False, "Explore with smooth, state-dependent noise.", needs=[HEAD, CONTINUOUS])
    gsde_period: int = setting(4, "Steps between gSDE's draws.", at_least=1, at_most=2**31 - 1, needs=_GSDE)


class ActorCriticSettings(ActorSettings):
    shared_torso: bool = setting(False, "Let actor and critic share their hidden layers.", needs=[TORSO])


class OptimizerSettings(Settings):
    learning_rate: float = setting(3e-4, "The optimiser's first step size.", at_least=0, needs=[RATE])
    max_grad_norm: float | None = setting(0.5, "Limit on the gradient's global norm.", above=0)
    decay_steps: float | None = setting(
        None, "Steps over which the rate falls; `train` uses its budget.", at_least=1, needs=[RATE]
    )
    final_rate_fraction: float = setting(
        0.05, "Share of the learning rate left after the decay; 1 holds it.", above=0, at_most=1, needs=[RATE]
    )


class EpochSettings(OptimizerSettings):
    num_epochs: int = setting(4, "Passes over each batch.", at_least=1)
    num_minibatches: int = setting(4, "Gradient steps in each pass.", at_least=1)

    def check_batch(self, size: int) -> None:
        if size % self.num_minibatches:
            raise ConfigError(
                f"num_minibatches ({self.num_minibatches}) must divide the batch of {size} steps "
                "(num_envs * num_steps)."
            )


class AdvantageSettings(Settings):
    gamma: float = setting(0.99, "Discount per step.", at_least=0, at_most=1)
    gae_lambda: float = setting(0.95, "0 is one-step TD, 1 is Monte Carlo.", at_least=0, at_most=1)
    normalize_advantages: bool = setting(True, "Standardise advantages.")


class PolicyGradientSettings(ActorCriticSettings, EpochSettings, AdvantageSettings):
    value_coefficient: float = setting(0.5, "Weight of the value loss.", at_least=0)
    entropy_coefficient: float = setting(0.01, "Weight of the entropy bonus.", at_least=0)
    scale_steps: float | None = setting(
        None, "Steps that a rare batch's scale holds.", at_least=1, needs=[only_if("normalize_advantages")]
    )
    target_kl: float | None = setting(
        None, "End an update once KL passes 1.5 times this.", above=0, needs=[STEPS]
    )
    recurrent: bool = setting(False, "Remember the episode in a GRU after each torso.")
    gru_size: int = setting(64, "Units in each GRU.", at_least=1, needs=[HEAD, only_if("recurrent")])

    def check_batch(self, size: int) -> None:
        super().check_batch(size)
        if self.normalize_advantages and size // self.num_minibatches < 2:
            raise ConfigError(
                "Advantages cannot be normalised over a minibatch of one sample. Lower "
                "num_minibatches or set normalize_advantages=False."
            )


class TargetSettings(TorsoSettings, OptimizerSettings):
    gamma: float = setting(0.99, "Discount per step.", at_least=0, at_most=1)
    huber_delta: float | None = setting(None, "Error beyond which the loss grows linearly.", above=0)


class CriticSettings(TargetSettings):
    num_critics: int = setting(2, "Critics trained side by side.", at_least=1)
    tau: float = setting(0.005, "Share of a network mixed into its target at a time.", above=0, at_most=1)
    policy_delay: int = setting(1, "Steps of the critics for each step of the actor.", at_least=1)

    def check_cycles(self, gradient_steps: int) -> None:
        if gradient_steps % self.policy_delay:
            raise ConfigError(
                f"gradient_steps ({gradient_steps}) must be a multiple of policy_delay "
                f"({self.policy_delay}). To keep its ratio to environment steps, raise num_steps with it."
            )


class EpsilonSettings(TargetSettings):
    initial_epsilon: float = setting(1.0, "First chance of a random action.", at_least=0, at_most=1)
    final_epsilon: float = setting(0.05, "Last chance of a random action.", at_least=0, at_most=1)
    exploration_fraction: float = setting(0.2, "Share of `decay_steps` over which epsilon falls.", above=0)
    # Epsilon follows it even where the learning rate cannot.
    decay_steps: float | None = setting(None, needs=[])


class CollectorSettings(Settings):
    num_envs: int = setting(16, "Environments run side by side.", at_least=1)
    normalize_observations: bool = setting(False, "Standardise by a running mean and variance.")
    observation_clip: float | None = setting(
        None, "Clip outliers here.", static=True, above=0, needs=[only_if("normalize_observations")]
    )


class SoftBoundsSettings(CollectorSettings):
    """For a policy whose own actions have no bounds, such as a Gaussian."""

    soft_bounds: bool = setting(True, "Bend actions into their bounds, not clip them.", needs=[CONTINUOUS])


class RolloutSettings(CollectorSettings):
    num_steps: int = setting(128, "Steps in each environment per update.", at_least=1)
    normalize_rewards: bool = setting(False, "Scale by the running spread of returns.", needs=[SINGLE_PATH])
    reward_clip: float | None = setting(
        None,
        "Clip the rewards that it learns from, after any scaling.",
        static=True,
        above=0,
        needs=[SINGLE_PATH],
    )


class ReplaySettings(RolloutSettings):
    num_envs: int = 1
    num_steps: int = 1
    gradient_steps: int = setting(1, "Minibatches learned from in each update.", at_least=1)
    batch_size: int = setting(256, "Transitions in each minibatch.", at_least=1)
    buffer_size: int = setting(100_000, "Transitions kept.", at_least=1, at_most=2**30)
    learning_starts: int = setting(1000, "Uniformly random steps that `init` takes.", at_least=0)
    n_step: int = setting(1, "Rewards summed before a target bootstraps.", at_least=1)
    compact_replay: bool | None = setting(None, "Store each observation once; by default, if over 64 bytes.")

    def check_buffer(self) -> None:
        needs = {
            "learning_starts": math.ceil(self.learning_starts / self.num_envs) * self.num_envs,
            "num_envs * num_steps": self.num_envs * self.num_steps,
            "num_envs * n_step": self.num_envs * self.n_step,
        }
        for name, size in needs.items():
            if size > self.buffer_size:
                raise ConfigError(f"buffer_size ({self.buffer_size:,}) must hold {name} ({size:,} steps).")


class EpisodeSettings(CollectorSettings):
    num_steps: int | None = setting(None, "Most steps in an episode; by default its time limit.", at_least=1)
    episodes_per_candidate: int = setting(
        1, "Episodes that score each set of weights.", at_least=1, needs=[only_if("search", "parameters")]
    )


class VineSettings(RolloutSettings):
    """The trunks are `num_envs` environments that take `num_steps` steps each."""

    num_states: int = setting(128, "Trunk states to branch from in each update.", at_least=1, needs=[VINE])
    num_branches: int | None = setting(
        None, "Actions tried at each state; by default all of up to 32, or else 4.", at_least=2, needs=[VINE]
    )
    branch_steps: int = setting(64, "Most steps in a branch.", at_least=1, needs=[VINE])
    proposal: Literal["policy", "uniform"] = setting("policy", "What samples them.", needs=[VINE, _SAMPLED])
    common_random_numbers: bool = setting(True, "Give all branches of a state the same noise.", needs=[VINE])
