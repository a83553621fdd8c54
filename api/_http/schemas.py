"""The shapes that the OpenAPI document promises. Answers may gain fields."""

from typing import Any, Literal

from pydantic import BaseModel, Field

Profile = Literal["mpx", "gs"]
Verdict = Literal["approved", "rejected"]


class Finding(BaseModel):
    stage: int
    rule: str
    address: int | None
    message: str
    symbol: str | None = None
    instruction: str | None = None
    hint: str | None = None


class Cause(BaseModel):
    title: str
    findings: list[int] = Field(description="The indexes of the findings that have this cause")


class Signature(BaseModel):
    block: str = Field(description="The 176-byte detached signature, in base64")
    download: str = Field(description="The path of the signed file")
    key_id: str
    digest: str = Field(description="The image digest, which a trust store can revoke")
    profile: Profile
    policy_version: int
    verifier_revision: int


class Result(BaseModel):
    path: str
    sha256: str
    verdict: Verdict
    profile: Profile | None
    policy_version: int | None
    findings: list[Finding]
    omitted: int
    problems: list[Cause]
    signature: Signature | None = None


class FileError(BaseModel):
    path: str | None
    message: str


class Report(BaseModel):
    """What `occlum-verify --format json` prints, with each file's SHA-256."""

    version: int
    tool: dict[str, Any]
    results: list[Result]
    errors: list[FileError]
    summary: dict[str, int]


class FileSigning(BaseModel):
    state: Literal["not-requested", "pending", "signed", "not-signed"]
    key_id: str | None = Field(description="Of the key that signed it")
    reason: str | None = Field(description="Why it was not signed")


class JobFile(BaseModel):
    path: str
    sha256: str
    size: int
    verdict: Verdict | None
    error: str | None
    signing: FileSigning


class JobSummary(BaseModel):
    id: str
    status: Literal["pending", "done", "failed"] = Field(
        description="`done` whatever the verdicts; `failed` if a file has an `error`"
    )
    cancelled: bool
    created: str = Field(json_schema_extra={"format": "date-time"})
    sign: bool
    require_profile: Profile | None
    require_policy: int
    files: list[JobFile]


class Job(JobSummary):
    report: Report | None = Field(description="Null while pending, and for a very long batch")


class JobList(BaseModel):
    jobs: list[JobSummary]
    next: str | None = Field(None, description="Give it as `before`. The last page has none")


class TokenSigning(BaseModel):
    available: bool
    key_id: str | None
    reason: str | None = Field(description="Why this token's files will not be signed")


class Quota(BaseModel):
    limit: int | None
    used: int


class Quotas(BaseModel):
    queue: Quota = Field(description="Files that wait for a worker or the signer")
    storage: Quota = Field(description="Bytes of stored uploads")


class TokenState(BaseModel):
    id: str
    name: str
    scopes: list[Literal["verify", "sign"]]
    signing: TokenSigning
    max_upload: int
    quotas: Quotas


class Health(BaseModel):
    status: Literal["ok"]


class Problem(BaseModel):
    """RFC 9457 problem details."""

    type: str
    title: str
    status: int
    detail: str
    code: Literal["cancelled", "queue-quota", "signing-refused", "storage-quota"] | None = None


_ERRORS = {
    400: "The request is malformed",
    401: "The token is missing, unknown or revoked",
    403: "The token lacks the scope",
    404: "This token has no such thing",
    408: "The upload was too slow",
    409: "The job was cancelled, or the service's trust store forbids the signature",
    410: "It has expired",
    413: "The upload is too large, for the service or for the token's quota",
    415: "The upload is compressed",
    422: "A file could not be checked within the limits, or a batch's report is too long",
    429: "The queue is full, or the token is over its rate or quota; see Retry-After",
    501: "The service has no key",
    502: "The file was approved but could not be signed",
    503: "A part of the service cannot be used now; see Retry-After",
    504: "No result came in time; Location names the job, which goes on",
    507: "The store, its disk or the token's quota of it is full",
}
_BINARY = {"type": "string", "format": "binary"}

UPLOAD = {
    "requestBody": {
        "description": "One ELF as the whole body, of any media type, or a form of files",
        "content": {
            "application/octet-stream": {"schema": _BINARY},
            "multipart/form-data": {
                "schema": {
                    "type": "object",
                    "properties": {"file": {"type": "array", "items": _BINARY, "minItems": 1}},
                    "required": ["file"],
                    "additionalProperties": False,
                }
            },
        },
    }
}


def errors(*statuses: int) -> dict[int | str, dict[str, Any]]:
    content = {"application/problem+json": {"schema": {"$ref": "#/components/schemas/Problem"}}}
    return {status: {"description": _ERRORS[status], "content": content} for status in statuses}
