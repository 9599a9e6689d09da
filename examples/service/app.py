"""A web service whose workers hand their runs to host.py. Run both as one user, with one SERVICE_ROOT.

uvicorn --app-dir examples/service app:app --workers 3
curl localhost:8000/imports -H 'Idempotency-Key: 1' --json '{"lines": ["Ada <ada@example.com>", "Bob"]}'

It has no authentication: add your own before anyone else can reach it.
"""

import os
from collections.abc import AsyncGenerator
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Annotated, Any

from fastapi import Body, Depends, FastAPI, Header, Request
from fastapi.responses import JSONResponse

import callboard

SCRIPT = Path(__file__).with_name("contacts.js")


@asynccontextmanager
async def lifespan(_: FastAPI) -> AsyncGenerator[dict[str, callboard.Client]]:
    # One client serves all of a worker's threads, and outlives any host.
    yield {"host": callboard.connect(os.environ.get("SERVICE_ROOT", ".callboard"), wait=30)}


def client(request: Request) -> callboard.Client:
    return request.state.host


Host = Annotated[callboard.Client, Depends(client)]
app = FastAPI(lifespan=lifespan)


@app.exception_handler(callboard.HostGone)
def host_gone(*_: object) -> JSONResponse:
    """A retry is safe even if the host took the request before it went: the key starts nothing twice."""
    return JSONResponse({"detail": "The host is not running. Try again."}, 503, {"Retry-After": "1"})


@app.exception_handler(callboard.BadInput)
def bad_input(_: Request, error: callboard.BadInput) -> JSONResponse:
    if error.code in ("UNKNOWN_RUN", "AMBIGUOUS_RUN", "UNKNOWN_QUESTION"):
        return JSONResponse({"detail": "Not found."}, 404)
    return JSONResponse({"detail": error.message}, 422)


# The client's calls block, so these are plain functions, which FastAPI runs on threads.
@app.post("/imports", status_code=202)
def start_import(
    host: Host,
    lines: Annotated[list[str], Body(embed=True, max_length=500)],
    idempotency_key: Annotated[str, Header(min_length=1)],
) -> dict[str, Any]:
    return {"id": host.start(SCRIPT, args={"lines": lines}, key=idempotency_key).id, "worker": os.getpid()}


@app.get("/imports/{id}")
def show_import(host: Host, id: str) -> dict[str, Any]:
    """Reading works while the host is down, too."""
    run = host.get(id).snapshot()
    return {"status": run.status, "waitsFor": run.wait_reason, "result": run.result, "error": run.error}


@app.get("/questions")
def list_questions(host: Host) -> list[dict[str, Any]]:
    return [{"id": q.id, "import": q.run_id, "text": q.text, "schema": q.schema} for q in host.questions()]


@app.post("/questions/{id}", status_code=204)
def answer_question(host: Host, id: str, answer: Annotated[Any, Body(embed=True)]) -> None:
    host.answer(id, answer)
