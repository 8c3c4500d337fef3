import pytest

from towers.system import memory


@pytest.mark.parametrize(
    ("membership", "files"),
    [
        ("0::/", {"memory.max": 4096}),
        ("0::/job/step", {"job/memory.max": 4096, "job/step/memory.max": "max"}),
        # In a container, the root of version 1 is the container's own group.
        ("4:memory:/docker/a\n3:cpu:/docker/a", {"memory/memory.limit_in_bytes": 4096}),
        ("0::/job", {"job/memory.max": 4096, "memory.max": 8192, "other/memory.max": 1024}),
    ],
)
def test_the_limit_of_a_container_or_a_scheduler_counts(membership, files, tmp_path, monkeypatch):
    monkeypatch.setattr(memory, "_MEMBERSHIP", tmp_path / "cgroup")
    monkeypatch.setattr(memory, "_CGROUPS", tmp_path)
    assert memory.usable_bytes() > 2**28
    for name, text in {"cgroup": membership, **files}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{text}\n")
    assert memory.usable_bytes() == 4096
