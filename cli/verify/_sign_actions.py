"""What occlum-verify does for --sign, --attest, --attach and --check-signature."""

import argparse
import os
from dataclasses import dataclass, field, replace
from typing import Any, Self

from occlum_verify import signing
from occlum_verify.cli._files import same_file
from occlum_verify.cli.verify._sign_options import open_signer
from occlum_verify.common.version import VERSION
from occlum_verify.signing import Signer, SigningError, SigningRefused, TrustStore, Untrusted
from occlum_verify.verifier.report import Finding, Report

_FLAGS = {
    "--sign": "key",
    "--public-key": "public_key",
    "-o": "output",
    "--detached": "detached",
    "--attest": "attest",
    "--attach": "attach",
    "--check-signature": "check_signature",
    "--trust": "trust",
    "--signature": "signature",
}
_NEEDS_ONE_OF = {
    "--public-key": ("--sign",),
    "-o": ("--sign", "--attach"),
    "--detached": ("--sign",),
    "--attest": ("--sign",),
    "--attach": ("--trust",),
    "--check-signature": ("--trust",),
    "--trust": ("--check-signature", "--attach", "--sign"),
    "--signature": ("--check-signature",),
}


@dataclass(frozen=True)
class Outcome:
    report: Report
    notes: list[str] = field(default_factory=list)  # lines for people, not yet escaped
    fields: dict[str, Any] = field(default_factory=dict)  # more of the JSON result


@dataclass(frozen=True)
class Signing:
    """The signing options of one run, found to be consistent, with their key and store loaded."""

    args: argparse.Namespace
    signer: Signer | None = None
    trust: TrustStore | None = None
    block: bytes | None = None  # of --attach or --signature

    @classmethod
    def from_args(cls, args: argparse.Namespace, names: list[str]) -> Self:
        return replace(cls.for_remote(args, names), signer=open_signer(args))

    @classmethod
    def for_remote(cls, args: argparse.Namespace, names: list[str]) -> Self:
        """With no key of its own."""
        _check_combination(args, names)
        if args.key is not None or args.attach is not None:
            _check_destinations(args, names)
        detached = args.signature if args.attach is None else args.attach
        trust = None if args.trust is None else signing.load_trust(args.trust)
        block = None if detached is None else signing.read_detached(detached)
        return cls(args, None, trust, block)

    def finish(self, name: str, data: bytes, report: Report) -> Outcome:
        """Sign, if `report` is an approval. It must be the report on these very bytes."""
        if self.signer is None or not report.approved:
            return Outcome(report, ["not signed"])
        try:
            block = signing.sign_approved(data, report, self.signer, trust=self.trust)
        except SigningRefused as error:
            raise self._refused(error) from None
        return self._write(name, data, report, block)

    def revocation(self, data: bytes) -> SigningRefused | None:
        """Why not to ask a service for a signature. Its key and revision are checked afterwards."""
        if self.trust is not None:
            try:
                image = signing.read_image(memoryview(data))
                version = min(image.noted_policies())
                signing.check_may_sign(self.trust, None, None, image.digest(), version)
            except SigningRefused as refusal:
                return refusal
            except Untrusted:  # no program, as the verdict will say
                pass
        return None

    def finish_remote(self, name: str, data: bytes, report: Report, block: bytes | None) -> Outcome:
        """Write a service's signature, if it is about these bytes."""
        if not report.approved:
            return Outcome(report, ["not signed"])
        if block is None and (refusal := self.revocation(data)):
            raise self._refused(refusal)
        try:
            claims = signing.read_block(block or b"")
            fits = (claims.digest, claims.profile) == (signing.image_digest(data), report.profile)
        except Untrusted:
            fits = False
        if block is None or not fits:
            raise SigningError("the service approved the file, but gave no signature for it")
        return self._write(name, data, report, block)

    def _refused(self, why: SigningRefused | Untrusted) -> SigningError:
        return SigningError(f"not signed, since {self.args.trust} would refuse the result: {why}")

    def _write(self, name: str, data: bytes, report: Report, block: bytes) -> Outcome:
        """Every signature is made and checked before the first file is written."""
        claims = signing.read_block(block)
        signed = signing.attach(data, block)
        if self.trust is not None:
            try:
                signing.check_signature(signed, self.trust)
            except Untrusted as error:
                raise self._refused(error) from None

        output = _output_path(self.args, name)
        envelope = None
        if self.args.attest is not None and self.signer is not None:
            files = {} if same_file(name, output) else {name: data}
            if not self.args.detached:
                files[output] = signed
            subjects = [(_subject_name(path), content) for path, content in files.items()]
            envelope = signing.attest(subjects, claims, self.signer, VERSION)

        if self.args.detached:
            signing.write_atomically(output, block)
        else:
            signing.write_atomically(output, signed, _mode(name))
        notes = [f"signed with key {claims.key_id.hex()[:16]}: wrote {output}"]
        fields: dict[str, Any] = {"signature": claims.to_dict(), "output": output}
        if envelope is not None:
            fields["attestation"] = _attestation_path(self.args, name)
            signing.write_atomically(fields["attestation"], envelope)
            notes.append(f"attested: wrote {fields['attestation']}")
        return Outcome(report, notes, fields)

    def process(
        self, name: str, data: bytes, *, require_profile: str | None, require_policy: int
    ) -> Outcome:
        """--check-signature or --attach. The verdict comes from the signature, as the loader's."""
        trust = self.trust or TrustStore()
        try:
            claims = signing.check_signature(data, trust, detached=self.block)
        except Untrusted as error:
            message = str(error)
            if error.reason == "unsigned" and os.path.isfile(f"{name}.sig"):
                message += f" (there is one in {name}.sig: see --attach and --signature)"
            report = _refusal(None, "untrusted-signature", message)
            return Outcome(report, fields={"trusted": False, "reason": error.reason})

        fields: dict[str, Any] = {"trusted": True, "signature": claims.to_dict()}
        if require_profile not in (None, claims.profile):
            message = f"signed for the {claims.profile} profile, not {require_profile}"
            return Outcome(_refusal(claims, "profile-mismatch", message), fields=fields)
        if claims.policy_version < require_policy:
            message = f"signed for policy {claims.policy_version}, but {require_policy} is required"
            return Outcome(_refusal(claims, "policy-mismatch", message), fields=fields)
        notes = [f"the signature is trusted: key {claims.key_id.hex()[:16]}"]
        if self.args.attach is not None and self.block is not None:
            fields["output"] = output = _output_path(self.args, name)
            signing.write_atomically(output, signing.attach(data, self.block), _mode(name))
            notes.append(f"attached it: wrote {output}")
        report = Report(profile=claims.profile, policy_version=claims.policy_version, findings=())
        return Outcome(report, notes, fields)


def _refusal(claims: signing.Signature | None, rule: str, message: str) -> Report:
    finding = Finding(stage=0, rule=rule, address=None, message=message)
    if claims is None:
        return Report(profile=None, findings=(finding,))
    return Report(profile=claims.profile, policy_version=claims.policy_version, findings=(finding,))


def _check_combination(args: argparse.Namespace, names: list[str]) -> None:
    given = [flag for flag, dest in _FLAGS.items() if getattr(args, dest) not in (None, False)]
    for flag in given:
        if getattr(args, _FLAGS[flag]) == "":  # as from a variable that is not set
            raise SigningError(f"{flag} was given an empty value")
        needs = _NEEDS_ONE_OF.get(flag, (flag,))
        if not any(other in given for other in needs):
            raise SigningError(f"{flag} needs {' or '.join(needs)}")
    actions = [flag for flag in ("--sign", "--attach", "--check-signature") if flag in given]
    if len(actions) > 1:
        raise SigningError(f"{actions[0]} and {actions[1]} cannot be used together")
    if len(names) > 1 and ("--attach" in given or "--signature" in given):
        raise SigningError("a detached signature belongs to one file: name only that one")


def _check_destinations(args: argparse.Namespace, names: list[str]) -> None:
    """Refuse, before any work, to write where it cannot be done or would destroy something."""
    if "-" in (args.output, args.attest):
        raise SigningError("standard output carries the report: give -o and --attest a path")
    if "-" in names and any(
        path is not None and _is_directory(path) for path in (args.output or ".", args.attest)
    ):
        raise SigningError("standard input has no name: say which file to write, with -o")

    key = None if args.key is None else args.key.removeprefix("file:")
    read = [*names, key, args.public_key, args.trust, args.attach]
    inputs = {os.path.realpath(path) for path in read if path not in (None, "-")}
    written: dict[str, str] = {}
    for name in names:
        output = _output_path(args, name)
        paths = [output] if args.attest is None else [output, _attestation_path(args, name)]
        for number, path in enumerate(paths):
            target = os.path.realpath(path)
            in_place = number == 0 and not args.detached and same_file(path, name)
            if target in inputs and not in_place:
                raise SigningError(f"writing {path} would overwrite an input")
            if target in written and not in_place:
                raise SigningError(
                    f"{path} would be written twice, for {written[target]} and for {name}: "
                    "several files need a directory to go to, and different names"
                )
            if not os.path.isdir(os.path.dirname(target)):
                raise SigningError(f"cannot write {path}: its directory does not exist")
            written[target] = name


def _is_directory(path: str) -> bool:
    return path.endswith("/") or os.path.isdir(path)


def _output_path(args: argparse.Namespace, name: str) -> str:
    default = f"{name}.sig" if args.detached else name
    return default if args.output is None else _resolve(args.output, default)


def _attestation_path(args: argparse.Namespace, name: str) -> str:
    return _resolve(args.attest, f"{name}.intoto.jsonl")


def _resolve(path: str, default: str) -> str:
    return os.path.join(path, os.path.basename(default)) if _is_directory(path) else path


def _subject_name(path: str) -> str:
    return os.fsencode(os.path.basename(path)).decode(errors="replace")


def _mode(name: str) -> int | None:
    """The input's permissions, less set-ID bits: the new file may have another owner."""
    return os.stat(name).st_mode & 0o777 if name != "-" and os.path.isfile(name) else None
