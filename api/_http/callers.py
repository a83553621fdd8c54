"""Who is asking, and what they may do."""

from typing import Annotated

from fastapi import Depends, Request
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer

from occlum_verify.api._errors import Problem
from occlum_verify.api._http.views import refused
from occlum_verify.api._node import Node
from occlum_verify.api._store.tokens import Token

_bearer = HTTPBearer(auto_error=False, description="From `occlum-serve token new`")


def node_of(request: Request) -> Node:
    node: Node = request.app.state.node
    return node


async def _caller(
    request: Request, given: Annotated[HTTPAuthorizationCredentials | None, Depends(_bearer)]
) -> Token:
    """This runs before any of the body is read."""
    if given is None:
        raise Problem(401, "send 'Authorization: Bearer TOKEN'", {"WWW-Authenticate": "Bearer"})
    token = node_of(request).tokens.authenticate(given.credentials)
    if token is None:
        challenge = 'Bearer error="invalid_token"'
        raise Problem(401, "the token is unknown or revoked", {"WWW-Authenticate": challenge})
    request.state.token_id = token.id
    node_of(request).rate.charge(token)
    return token


Caller = Annotated[Token, Depends(_caller)]


def require(token: Token, scope: str) -> None:
    if scope not in token.scopes:
        challenge = f'Bearer error="insufficient_scope", scope="{scope}"'
        raise Problem(403, f"the token lacks the {scope} scope", {"WWW-Authenticate": challenge})


def require_signing(node: Node, token: Token) -> None:
    require(token, "sign")
    if node.keyring.signer is None:
        raise Problem(501, "this service has no key: it signs only if started with --key")
    if reason := node.keyring.refusal_of_all():
        raise refused(f"nothing is signed: {reason}")
