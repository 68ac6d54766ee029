"""Faults for only some of a fake platform's calls."""

import asyncio

from aiohttp import web


def is_upload(request):
    return request.content_type.startswith("multipart/") or "completeUpload" in request.path


class UploadFault:
    """Fails every upload, with a status or by hanging, until it is ended. Text is served as ever."""

    def __init__(self, fake, fault):
        self.attempts = 0
        self._ended = asyncio.Event()
        serve = fake.posting

        async def posting(request, *given):
            if is_upload(request) and not self._ended.is_set():
                self.attempts += 1
                if fault == "429":
                    return fake.too_many_requests(600)
                if fault != "hang":
                    return web.Response(status=int(fault), text="Bad Gateway")
                await self._ended.wait()
            return await serve(request, *given)

        fake.posting = posting

    def end(self):
        self._ended.set()
