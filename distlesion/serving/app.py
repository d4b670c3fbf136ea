"""The server's routes and security headers."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Annotated, Any, Literal, Protocol

from fastapi import APIRouter, Depends, FastAPI, Query, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import FileResponse, JSONResponse
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer
from fastapi.staticfiles import StaticFiles
from fastapi_offline import FastAPIOffline

from distlesion.core.errors import UserError, printable
from distlesion.core.version import VERSION
from distlesion.serving.access import check_token, is_local
from distlesion.serving.messages import Answer, Answers, Model, Refusal
from distlesion.serving.uploads import IMAGES, Refused, Upload, read_form

STATIC = Path(__file__).parent / "static"
MAX_REQUESTS = 8  # how many may have their uploads in memory at once; the others wait
_HEADERS = {
    "Cache-Control": "no-store",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
}
_POLICY = (
    "default-src 'self'{}; img-src 'self' data: blob:; "
    "base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
)
_REFUSALS = {
    400: "The form is damaged",
    413: "Too many bytes, images or pixels",
    415: "Not a multipart form, or a format that is not read",
    422: "An image or a field cannot be used",
}


class Service(Protocol):
    """What a method gives the server: a description of its model, and a call that answers one request."""

    model: Model

    def __call__(
        self, uploads: Sequence[Upload], cells: Mapping[str, str], explain: bool
    ) -> list[Answer]: ...

    def combine(self, answers: Sequence[Answer]) -> Answer:
        """One answer from those for a lesion's images."""


def create_app(service: Service, token: str | None) -> FastAPI:
    model = service.model
    app = FastAPIOffline(
        title="distlesion",
        version=VERSION,
        description="Research software, and not a medical device. Uploads are never stored.",
        redoc_url=None,
        telemetry={"tracing": False, "metrics": False, "logs": False, "auto_configure": False},
    )

    def authorise(
        given: Annotated[HTTPAuthorizationCredentials | None, Depends(HTTPBearer(auto_error=False))],
    ) -> None:
        assert token
        check_token(token, given.credentials if given else "")

    api = APIRouter(prefix="/api", dependencies=[Depends(authorise)] if token else [])
    # One thread does all the work, on all cores, so memory does not grow with the number of clients.
    worker, slots = ThreadPoolExecutor(1), asyncio.Semaphore(MAX_REQUESTS)

    @api.get("/model", summary="The model's origin, scores, classes and inputs, and the server's limits")
    async def describe() -> Model:
        return model

    @api.post(
        "/predict",
        summary=f"Probabilities for {model.takes}",
        description="The fields apply to every image. If one image is unusable, the request is refused.",
        responses={status: {"model": Refusal, "description": text} for status, text in _REFUSALS.items()},
        openapi_extra={"requestBody": _form_schema(model)},
    )
    async def predict(
        request: Request,
        explain: Annotated[bool, Query(description="Also give pictures.")] = False,
        per: Annotated[
            Literal["image", "lesion"], Query(description="`lesion` also combines them.")
        ] = "image",
    ) -> Answers:
        async with slots:
            uploads, cells = await read_form(request, model)
            answers = await asyncio.wrap_future(worker.submit(service, uploads, cells, explain))
        lesion = service.combine(answers) if per == "lesion" else None
        return Answers(answers=answers, lesion=lesion, synthetic=model.synthetic)

    @app.get("/", include_in_schema=False)
    async def page() -> FileResponse:
        return FileResponse(STATIC / "index.html")

    @app.middleware("http")
    async def guard(request: Request, answer: Callable[[Request], Awaitable[Response]]) -> Response:
        if not token and not is_local(request.headers):
            detail = "Without a token, this server answers only its own page and programs, at localhost."
            return JSONResponse({"detail": detail}, 403)
        response = await answer(request)
        inline = " 'unsafe-inline'" if request.url.path == "/docs" else ""  # Swagger UI needs it
        response.headers.update(_HEADERS | {"Content-Security-Policy": _POLICY.format(inline)})
        return response

    @app.exception_handler(UserError)
    async def failed(_request: Request, error: UserError) -> Response:
        return JSONResponse({"detail": printable(str(error))}, 500)

    @app.exception_handler(Refused)
    async def refused(_request: Request, error: Refused) -> Response:
        return JSONResponse(error.refusal.model_dump(exclude_none=True), error.status_code)

    @app.exception_handler(RequestValidationError)
    async def misspelt(_request: Request, error: RequestValidationError) -> Response:
        fault = error.errors()[0]
        return JSONResponse({"detail": f"{fault['loc'][-1]} cannot be used. {fault['msg']}."}, 422)

    app.include_router(api)
    app.mount("/static", StaticFiles(directory=STATIC))
    return app


def _form_schema(model: Model) -> dict[str, Any]:
    """The form's OpenAPI schema. Anyone can read it without a token, so it omits the fields' choices."""
    files = {
        "type": "array",
        "items": {"type": "string", "format": "binary"},
        "maxItems": model.limits.images,
    }
    fields = {own.name: {"type": "string", "default": "", "description": own.unit} for own in model.inputs}
    images = {IMAGES: files} if model.limits.images else {}
    schema = {"type": "object", "properties": images | fields, "required": list(images)}
    return {"required": True, "content": {"multipart/form-data": {"schema": schema}}}
