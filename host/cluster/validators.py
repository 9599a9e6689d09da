"""Lets children on workers have an answer checked by the validators that only the host's process has."""

from ...protocol.base import Json
from ...protocol.cluster import messages as c
from ...protocol.cluster.calls import Peer
from ...protocol.ports import Validators
from .remote_worker import RemoteWorker


def serve_validators(validators: Validators, worker: RemoteWorker) -> None:
    worker.peer.serve(c.VALIDATE, lambda asked: validators(asked.run_id, asked.call, asked.value))


def relayed_validators(host: Peer) -> Validators:
    async def validate(run_id: str, call: int, value: Json) -> str:
        return await host.call(c.VALIDATE, c.AnswerToValidate(run_id, call, value))

    return validate
