"""Files as people save and mistype them."""

import pytest
import yaml
from support import kernel

import portable_gemm as pg
from portable_gemm.description.kernel import read_kernel_file
from portable_gemm.description.target import find_target
from portable_gemm.suite.cases import read_cases

TEXT = "a: f16:row\nb: f16:column\nc: f16:row\nthreadblock: [64, 64, 32]\nwarp: [32, 32, 32]\n"
FIELDS = yaml.safe_load(TEXT)
BOMB = "a0: &a0 [x, x]\n" + "".join(f"a{i}: &a{i} [{f'*a{i - 1},' * 10}]\n" for i in range(1, 12))


@pytest.mark.parametrize(
    "content",
    [
        TEXT.encode("utf-8-sig"),
        TEXT.encode("utf-16"),
        TEXT.encode("utf-16-be"),
        TEXT.replace("\n", "\r\n").encode(),
        TEXT.replace(": ", ":\N{NO-BREAK SPACE}").encode(),
        TEXT.upper().encode(),
        TEXT.replace("f16", "half").replace("[64, 64, 32]", "64x64x32").encode(),
        b"---\nformat: 1\n" + TEXT.encode(),
    ],
)
def test_other_ways_to_save_the_same_kernel(tmp_path, content):
    (tmp_path / "k.yaml").write_bytes(content)
    assert read_kernel_file(tmp_path / "k.yaml") == kernel()


@pytest.mark.parametrize(
    "text, message",
    [
        (TEXT + "stage: 3\n", r"k.yaml:6: unknown key 'stage'.*Did you mean 'stages'"),
        (TEXT + "Warp: 16x16x32\n", "k.yaml:6: the key 'Warp' is repeated; line 5"),
        (TEXT.replace("c: f16:row\n", ""), "the key 'c' is missing"),
        (TEXT + "stages: 99\n", "k.yaml:6: stages must be at most 16"),
        (TEXT + "stages: [\n", "not valid YAML"),
        (TEXT + "format: 2\n", "upgrade portable_gemm"),
        (TEXT + "alignment:\n\t- 1\n", "k.yaml:7: .*not tabs"),
        ("```yaml\n" + TEXT, "k.yaml:1: .*```yaml"),
        ("", "empty"),
        ("a: !!python/object/apply:os.getcwd []", "not allowed"),
        pytest.param("a: " + "[" * 40, "nested more than 16", id="deep"),
        pytest.param(BOMB, "with aliases expanded", id="aliases"),
        pytest.param("#" * (9 << 20), "larger than the limit", id="large"),
    ],
)
def test_mistakes_name_the_file_and_the_cause(tmp_path, text, message):
    (tmp_path / "k.yaml").write_text(text)
    with pytest.raises(pg.Error, match=message):
        read_kernel_file(tmp_path / "k.yaml")


def read_target(path):
    return vars(find_target(path)) | {"file": None}


def read_kernels_of_cases(path):
    return [(case.name.lower(), case.problem, case.kernel) for case in read_cases(path)]


@pytest.mark.parametrize(
    "read, text, key",
    [
        (read_target, "extends: sm75\nname: mine\nshared_memory: 4096\n", "shared_memory"),
        (
            read_kernels_of_cases,
            "cases:\n  - name: x\n    problem: 8x8x8\n    kernel: " + str(FIELDS),
            "problem",
        ),
    ],
    ids=["target", "cases"],
)
def test_the_same_holds_for_other_files(tmp_path, read, text, key):
    def saved(name, content):
        (tmp_path / name).write_bytes(content)
        return read(tmp_path / name)

    windows, clean = text.replace("\n", "\r\n"), saved("clean", text.encode())
    others = windows.encode("utf-8-sig"), windows.encode("utf-16"), text.upper().encode()
    assert [saved(str(i), each) for i, each in enumerate(others)] == [clean] * 3
    with pytest.raises(pg.Error, match=f"misspelt:3: .*Did you mean '{key}'"):
        saved("misspelt", text.replace(key, key[:-1]).encode())
    with pytest.raises(pg.Error, match="repeated:3: the key 'name' is repeated"):
        saved("repeated", text.replace(key, "name").encode())


def test_a_target_file_extends_a_known_one(tmp_path):
    (tmp_path / "t.yaml").write_text("extends: gfx928\nname: mine\nshared_memory: 4096\n")
    assert find_target(tmp_path / "t.yaml").instructions == find_target("gfx928").instructions
    with pytest.raises(pg.Error, match="mine has 4,096"):
        pg.lower(kernel(), tmp_path / "t.yaml")


def test_a_targets_names_cannot_become_code(tmp_path):
    (tmp_path / "t.yaml").write_text('extends: gfx928\nname: "x\\nint y;"\n')
    with pytest.raises(pg.Error, match="name must be an ASCII letter"):
        find_target(tmp_path / "t.yaml")
