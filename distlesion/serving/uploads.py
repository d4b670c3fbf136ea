"""Reads a request's form into memory, within limits."""

import asyncio
import re
from collections.abc import AsyncGenerator
from dataclasses import dataclass

from fastapi import HTTPException, Request
from starlette.formparsers import MultiPartException, MultiPartParser
from starlette.requests import ClientDisconnect

from distlesion.core.errors import nearest
from distlesion.data.discover import is_unsupported
from distlesion.data.images import BadImage, TooLarge, opened
from distlesion.serving.messages import Limits, Model, Refusal

IMAGES = "images"
SECONDS = 60  # the time allowed for an upload, so that a stalled client cannot block others
FIELD_BYTES = 1024
_JPEG_OR_PNG = re.compile(rb"\xff\xd8\xff|\x89PNG")


class Refused(HTTPException):
    """It says which field or image is at fault, so that the page can mark it."""

    def __init__(self, detail: str, status: int = 422, field: str | None = None, image: int | None = None):
        super().__init__(status, detail)
        self.refusal = Refusal(detail=detail, field=field, image=image)


@dataclass(frozen=True)
class Upload:
    name: str
    data: bytes
    number: int = 0  # its place in the request

    def refusal(self, reason: object, status: int = 422) -> Refused:
        detail = f"{self.name or 'The image'} cannot be used: {self._plainly(str(reason))}."
        return Refused(detail, status, image=self.number)

    def _plainly(self, reason: str) -> str:
        """The decoder's reasons are short, for lists of files. Here each gets its cause and a remedy."""
        unread = reason.startswith("not a readable")
        if unread and self.data.startswith(b"%PDF"):
            return "it is a PDF document; use the original picture, or export it as JPEG or PNG"
        if reason.startswith("truncated") or (unread and _JPEG_OR_PNG.match(self.data)):
            return "the file is truncated or damaged; copy it again from its source, or take a new picture"
        return reason if ";" in reason else f"{reason}; check that it is the right file, and copy it again"

    def check_size(self, limits: Limits, page: int = 0) -> None:
        """Refuses too many pixels before decoding them, since a small file can expand to fill the memory."""
        try:
            with opened(self.data, page) as image:
                fits = image.width * image.height <= limits.megapixels * 10**6
        except TooLarge as error:
            raise self.refusal(error, 413) from None
        except BadImage:  # the decoder will say what is wrong
            return
        if not fits:
            raise self.refusal(f"it has more than {limits.megapixels:g} megapixels; reduce it", 413)


class _InMemory(MultiPartParser):
    spool_max_size = 0  # keeps every file in memory; by default, one above 1 MB goes to the disk
    ended = False

    def on_end(self) -> None:
        self.ended = True


async def read_form(request: Request, model: Model) -> tuple[list[Upload], dict[str, str]]:
    """Returns the uploaded images, and the form fields that have a value."""
    if not request.headers.get("content-type", "").lower().startswith("multipart/form-data"):
        raise HTTPException(415, f"Send multipart/form-data, as with: curl -F {IMAGES}=@photo.jpg")
    limits, names = model.limits, [own.name for own in model.inputs]
    parser = _InMemory(request.headers, _limited(request, limits), max_part_size=FIELD_BYTES)
    try:
        async with asyncio.timeout(SECONDS):
            form = await parser.parse()
    except MultiPartException as error:
        raise HTTPException(400, f"The form cannot be read. {error.message}") from None
    except (TimeoutError, ClientDisconnect):
        raise HTTPException(408, f"The upload did not arrive within {SECONDS} s; send it again.") from None
    if not parser.ended:  # the parser drops an unfinished last part without an error
        raise HTTPException(400, "The form is cut short; send it again.")

    uploads, cells = list[Upload](), dict[str, str]()
    for name, value in form.multi_items():
        if isinstance(value, str):
            if name == IMAGES and value:
                raise HTTPException(422, f"{IMAGES} must be a file, as with: curl -F {IMAGES}=@photo.jpg")
            if name not in (IMAGES, *names):
                raise HTTPException(422, f"There is no field '{name}'; {nearest(name, [IMAGES, *names])}")
            if name in cells:
                raise HTTPException(422, f"{name} is given twice; keep one.")
            if value.strip():
                cells[name] = value.strip()
        elif name != IMAGES:
            raise HTTPException(422, f"Send files in the field '{IMAGES}', not '{name}'.")
        else:
            with value.file as file:
                uploads.append(Upload(value.filename or "", file.read(), len(uploads)))
    if len(uploads) > limits.images:
        raise HTTPException(413, f"This server takes at most {limits.images} images in a request.")
    if limits.images and not uploads:
        raise HTTPException(422, f"There is no image; send one in the field '{IMAGES}'.")
    for upload in uploads:
        if not upload.data:
            raise upload.refusal("the file is empty")
        if is_unsupported(upload.name):
            raise upload.refusal("its format is not read; convert it to JPEG or PNG", 415)
    return uploads, cells


async def _limited(request: Request, limits: Limits) -> AsyncGenerator[bytes, None]:
    """Streams the body up to the size limit. It counts bytes, as a chunked request declares no length."""
    room = limits.megabytes * 10**6
    refusal = HTTPException(413, f"The upload is larger than {limits.megabytes:g} MB; send less at a time.")
    if int(request.headers.get("content-length", 0)) > room:
        raise refusal
    async for chunk in request.stream():
        if (room := room - len(chunk)) < 0:
            raise refusal
        yield chunk
