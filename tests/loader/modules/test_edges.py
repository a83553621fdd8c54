"""The roles of edge_cases.c."""

import errno

import pytest

from occlum_verify import signing
from tests.loader.modules.test_loading import LOADED, passes
from tests.loader.test_split_stack import EXIT_WITH_ERRNO, FIND_GATE, call
from tests.support import elf, loader

OPEN, MUNMAP, SA_ALLOC, LOAD_MODULE, UNLOAD_MODULE = 2, 11, 1030, 1040, 1041
REFUSED = b"13 its key is not the program's, and a program of another key led to this one\n"


@pytest.mark.parametrize("profile", ["gs2"])
@pytest.mark.parametrize("how", ["spawn", "exec"])
def test_no_key_can_put_its_module_into_another_keys_program(folder, tmp_path, how):
    """It could by LD_LIBRARY_PATH, and would then have that key's rights."""
    key, store = signing.generate_signer(), tmp_path / "store"
    keys = "".join(f"key {each.public_key.hex()}\n" for each in (loader.signer(), key))
    store.write_text(f"occlum-trust 1\n{keys}")
    for name in ("cases", "small"):
        loader.approve(folder.path / name, tmp_path / name, key=key)
    options = [f"--dir={tmp_path}:/work:ro"]
    assert passes(folder.run("try_both_keys", options=options, store=store)) == LOADED * 2
    options += [f"--dir={folder.path}:/bin:ro"]
    role = ["start_another_keys_program", how]
    result = loader.run(tmp_path / "cases", *role, options=options, store=store)
    assert passes(result) == LOADED + REFUSED


def test_an_unload_leaves_a_module_that_lies_in_its_data_and_frees_the_rest(folder):
    passes(folder.run("unloading_around_another"))


@pytest.mark.parametrize("profile", ["gs2"])
@pytest.mark.parametrize(("page", "status"), [(0, errno.EEXIST), (1, 0)])
def test_an_unload_leaves_a_block_of_the_vault_and_frees_the_rest(folder, page, status):
    """The block takes the first of the data's two pages. Then another is asked for."""
    snippet = f"""{FIND_GATE} movw $0x762f,data(%rip){call(OPEN, "data", 0)}
    {call(LOAD_MODULE, "%rax", "data")}
    mov data+8(%rip),%r12; mov data+16(%rip),%r13; sub $8192,%r13
    {call(MUNMAP, "%r13", 4096)}{call(SA_ALLOC, "%r13", 4096, 0)}{call(UNLOAD_MODULE, "%r12")}
    add ${page * 4096},%r13{call(SA_ALLOC, "%r13", 4096, 0)}
    cmp %rax,%r13; jne 2f; xor %eax,%eax; 2: {EXIT_WITH_ERRNO}"""
    program = loader.approve(elf.build(snippet, "vault"))
    assert loader.run(program, options=[f"--dir={folder.path}/small:/v"]).returncode == status


@pytest.mark.parametrize("profile", ["gs2"])
def test_an_unload_needs_no_spare_mapping(folder):
    """Code that stayed would be charged to nobody."""
    result = folder.run("unloading_with_no_mapping_left", options=["--memory=512M"])
    assert result.returncode == 0, result.stderr
    if result.stdout != b"ran out":
        pytest.skip("this host's vm.max_map_count is too high")
