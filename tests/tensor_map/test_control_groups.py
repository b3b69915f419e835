import pytest

from dataflow.settings import usable_cores
from tensor_map.memory.allocation import process_memory
from tensor_map.process import control_groups


@pytest.fixture
def write(tmp_path, monkeypatch):
    monkeypatch.setattr(control_groups, "_ROOT", tmp_path)
    monkeypatch.setattr(control_groups, "_MEMBERSHIP", tmp_path / "membership")

    def write(name, text):
        control_groups._folders.cache_clear()
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)

    return write


def test_the_least_limit_of_a_group_and_its_parents_holds(write):
    write("membership", "0::/system/service\n")
    write("system/service/cpu.max", "max 100000\n")
    write("system/service/memory.max", "max\n")
    assert control_groups.core_limits() == control_groups.memory_limits() == []
    write("cpu.max", "250000 100000\n")
    write("system/cpu.max", "50000 100000\n")
    write("system/memory.max", "1000000\n")
    assert control_groups.core_limits() == [1, 3]
    assert (usable_cores(), process_memory()) == (1, 1_000_000)


@pytest.mark.parametrize(("quota", "limits"), [("-1", []), ("200000", [2])])
def test_the_older_interface(write, quota, limits):
    write("cpu/cpu.cfs_quota_us", quota)
    write("cpu/cpu.cfs_period_us", "100000")
    assert control_groups.core_limits() == limits


@pytest.mark.parametrize("folder", ["slurm/job/step", "job/step", "step"])
def test_a_nested_group_of_the_older_interface(write, folder):
    """A container may have a parent of the group mounted as the root."""
    write("membership", "5:cpuset:/\n4:memory:/slurm/job/step\n3:cpu,cpuacct:/slurm/job/step\n")
    write(f"memory/{folder}/memory.limit_in_bytes", "9000000")
    write(f"memory/{folder}/../memory.limit_in_bytes", "2000000")
    write(f"cpu/{folder}/cpu.cfs_quota_us", "100000")
    write(f"cpu/{folder}/cpu.cfs_period_us", "100000")
    assert (usable_cores(), process_memory()) == (1, 2_000_000)
