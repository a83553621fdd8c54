"""Which hosts and trust stores admit which policy, and what the commands say of it."""

import base64
import json
from pathlib import Path

import pytest

from occlum_verify import verifier
from tests.core import binding
from tests.signing import support
from tests.signing.support import ALICE, compact, forge, store, verdict
from tests.support import elf

FIRST, SECOND = (compact(support.image(policy=number)) for number in (1, 2))
SIGNED = {1: forge(FIRST), 2: forge(SECOND, policy=2)}
KEY = f"key {ALICE.public_key.hex()}"


@pytest.mark.parametrize(
    ("policies", "admitted"),
    [
        (None, {1}),
        (0, set()),
        (binding.POLICY_1, {1}),
        (binding.POLICY_2, {2}),
        (binding.BOTH, {1, 2}),
        (~binding.BOTH, set()),
    ],
)
def test_a_host_gets_only_the_policies_that_it_asks_for(policies, admitted):
    for number, file in SIGNED.items():
        status, image = binding.Trust(support.ALICE_PEM).check(file, policies=policies)
        assert image.approval.policy_version == number
        expected = ["ok"] * 3 if number in admitted else ["policy", "argument", "argument"]
        assert [status, image.place_code()[0], image.place_data()[0]] == expected


@pytest.mark.parametrize(("profile", "number"), [("mpx", 2), ("gs", 0), ("gs", 3), ("gs", 33)])
def test_no_set_admits_a_policy_that_does_not_exist(profile, number):
    program = compact(support.image(profile, policy=number))
    file = forge(program, policy=number, profile=elf.PROFILES[profile])
    assert binding.Trust(support.ALICE_PEM).check(file, policies=~0)[0] == "policy"
    assert verdict(file) == "policy"


NOTE = {number: elf.policy_note("gs", number) for number in (1, 2)}
BODY = NOTE[2][-8:]


@pytest.mark.parametrize(
    ("notes", "align", "may_be_signed_as"),
    [
        (NOTE[1], 4, {1}),
        (NOTE[2], 4, {2}),
        (b"", 4, {1}),
        (NOTE[1] + NOTE[2], 4, set()),
        (elf.note(b"odd", b"GNU\0") + NOTE[2], 4, {2}),
        (elf.note(b"odd", b"GNU\0", align=8) + elf.note(BODY, align=8), 8, {2}),
        (elf.note(NOTE[1], b"GNU\0") + NOTE[2], 4, {2}),
        (elf.note(BODY, b"Occlux\0") + elf.note(BODY, kind=2) + NOTE[1], 4, {1}),
        (NOTE[2][:-1], 4, {1}),
        (b"\xff" * 12 + NOTE[2], 4, {1}),
    ],
    ids=["1", "2", "none", "both", "second", "aligned", "nested", "foreign", "cut", "huge"],
)
def test_a_faulty_signer_cannot_stamp_another_policy_than_the_notes(notes, align, may_be_signed_as):
    program = support.image()
    program.note.content, program.note.align = notes, align
    for number in (1, 2):
        expected = "ok" if number in may_be_signed_as else "policy"
        assert verdict(forge(bytes(program), policy=number)) == expected
    report = verifier.verify(bytes(program))
    assert not report or {report.policy_version} == may_be_signed_as


@pytest.mark.parametrize(("program", "noted", "other"), [(FIRST, 1, 2), (SECOND, 2, 1)])
def test_a_report_that_lost_its_policy_is_not_signed(program, noted, other):
    assert verdict(support.sign(program, policy=noted)) == "ok"
    with pytest.raises(verifier.SigningError, match="another policy"):
        support.sign(program, policy=other)


def test_a_store_can_demand_a_policy():
    answers = {
        lowest: [verdict(file, store(KEY, f"min-policy {lowest}")) for file in SIGNED.values()]
        for lowest in (1, 2, 3)
    }
    assert answers == {1: ["ok", "ok"], 2: ["old-policy", "ok"], 3: ["old-policy"] * 2}


def test_the_demand_is_not_lost_for_want_of_room():
    text = store(KEY, "min-policy 2", "min-policy 2")
    assert binding.Trust(text, capacity=2).check(SIGNED[1])[0] == "old-policy"
    cramped = binding.Trust(text, capacity=1)
    assert (cramped.status, cramped.check(SIGNED[1])[0]) == ("no-room", "unknown-key")


def test_occlum_key_writes_the_demand_only_if_it_refuses_something(project, key):
    assert key("add", "store", "release.pub").status == 0
    before = Path("store").read_text()
    assert "needs policy 1 or later" in key("revoke", "store", "--below-policy", "1").out
    assert Path("store").read_text() == before
    for number in "221":
        assert "needs policy 2 or later" in key("revoke", "store", "--below-policy", number).out
    assert Path("store").read_text() == before + "min-policy 2\n"
    assert "lowest policy      2" in key("show", "store").out


@pytest.mark.parametrize("number", [1, 2])
def test_a_signature_and_an_attestation_state_the_files_own_policy(project, verify, number):
    Path("app").write_bytes(compact(support.image(policy=number)))
    done = verify("app", "--sign", "release.key", "--attest", "envelope", "--format=json")
    assert json.loads(done.out)["results"][0]["signature"]["policy_version"] == number
    statement = json.loads(base64.b64decode(json.loads(Path("envelope").read_text())["payload"]))
    assert statement["predicate"]["policyVersion"] == number

    def checked(*options):
        done = verify("app", "--check-signature", "--trust=release.pub", "--format=json", *options)
        [result] = json.loads(done.out)["results"]
        assert result["policy_version"] == number
        return done.status, [finding["rule"] for finding in result["findings"]]

    assert checked() == (0, [])
    assert checked("--require-profile=mpx") == (1, ["profile-mismatch"])
    assert checked("--require-policy=2") == ((0, []) if number == 2 else (1, ["policy-mismatch"]))


@pytest.mark.parametrize("lowest", [0, 3, "2", None])
def test_python_refuses_to_demand_a_policy_that_does_not_exist(lowest):
    assert verifier.verify(SECOND, require_policy=2)
    with pytest.raises(ValueError, match="unknown policy"):
        verifier.verify(SECOND, require_policy=lowest)
