"""Which devices each program gets, and whether it fits them."""

from types import SimpleNamespace

import numpy as np
import pytest

import jaxrl
from jaxrl.options.run import RunSettings
from jaxrl.training import layout, memory
from jaxrl.training.job import plan
from jaxrl.training.population import Population
from tests.training.common import small_ppo

GIB = 2**30


class Card(SimpleNamespace):
    platform = "gpu"
    __hash__ = object.__hash__

    def memory_stats(self):
        return {"bytes_limit": 60 * GIB}


@pytest.fixture
def eight_cards(monkeypatch):
    def mesh(devices, axes):
        return SimpleNamespace(
            devices=np.array(devices), local_devices=devices, shape={axes[0]: len(devices)}
        )

    cards = [Card(id=index) for index in range(8)]
    monkeypatch.setattr(layout, "available_devices", lambda count: cards)
    monkeypatch.setattr(layout, "jax", SimpleNamespace(devices=lambda: cards, process_count=lambda: 1))
    monkeypatch.setattr(layout, "Mesh", mesh)


@pytest.mark.parametrize(
    ("seeds", "expected"),
    [(1, [[0], [1], [2], [3]]), (3, [[0, 1, 2], [3, 4, 5], [0, 6, 7], [1, 2, 3]]), (9, [list(range(8))] * 4)],
)
def test_programs_take_the_devices_in_turn(seeds, expected, eight_cards):
    job = plan(small_ppo(), RunSettings(seeds=seeds), {"num_epochs": [1, 2, 3, 4]})
    meshes = layout.choose_meshes(job.cohorts, [100] * 4, None)
    assert [[card.id for card in mesh.local_devices] for mesh in meshes] == expected


def test_a_member_must_fit_its_own_card_whatever_the_others_hold(eight_cards):
    job = plan(jaxrl.dqn("Breakout-MinAtar", buffer_size=2 * 10**8), RunSettings(), None)
    with pytest.raises(jaxrl.ConfigError, match=r"needs 8\d.\d\d GiB for its state.*id=0.* has 60.00 GiB"):
        Population(job, None)


@pytest.mark.parametrize(
    ("line", "file"), [("0::/a/b", "a/memory.max"), ("4:memory:/a", "memory/memory.limit_in_bytes")]
)
def test_a_container_s_limit_counts(line, file, tmp_path, monkeypatch):
    (tmp_path / "own").write_text(f"9:cpu:/\n{line}\n")
    (tmp_path / "a/b").mkdir(parents=True)
    (tmp_path / "a/b/memory.max").write_text("max\n")
    (tmp_path / file).parent.mkdir(exist_ok=True)
    (tmp_path / file).write_text(f"{GIB}\n")
    monkeypatch.setattr(memory, "_OWN_GROUPS", tmp_path / "own")
    monkeypatch.setattr(memory, "_GROUPS", tmp_path)
    assert memory.capacity(None) == GIB


@pytest.mark.parametrize(("name", "devices", "cores"), [("ppo", None, 2), ("trpo", None, 1), ("trpo", 2, 2)])
def test_cores_share_a_run_unasked_only_if_its_exchanges_come_in_turn(
    name, devices, cores, eight_cards, monkeypatch
):
    monkeypatch.setattr(layout, "available_devices", lambda _: [Card(id=x, platform="cpu") for x in (0, 1)])
    job = plan(getattr(jaxrl, name)("CartPole-v1", preset=False, num_envs=1024), RunSettings(), None)
    assert layout.choose_meshes(job.cohorts, [10**5], devices)[0].devices.size == cores
