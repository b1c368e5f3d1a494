"""The calls of the batch APIs, made with one key."""

import asyncio
import json
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable, Sequence
from contextlib import aclosing
from dataclasses import replace
from typing import Any, TypeVar
from uuid import uuid4

import httpx

from tiercron.config.provider import Provider
from tiercron.core.http import read_body
from tiercron.core.messages import Reply, Request
from tiercron.core.outcomes import Failure, Mode, Outcome, ParameterFix, Scope
from tiercron.providers import bodies, replies
from tiercron.providers.batches import results, states
from tiercron.providers.batches.lines import LINE_URLS, Line
from tiercron.providers.batches.results import ResultLine, ResultsIncomplete
from tiercron.providers.batches.states import QUEUE_FULL, TAG, Batch
from tiercron.providers.client import MOST_BYTES, Client, encode, interrupted, key_fault, with_key
from tiercron.providers.formats.parts import Json
from tiercron.providers.replies import Arrival, SentRequest

T = TypeVar("T")

_TIMEOUT = 60
_SLOWEST = 200_000
"""Bytes a second. A transfer gets this much time on top of `_TIMEOUT`."""
_CLOCKS_DIFFER = 900
_MOST_PAGES = 100
_FILE_CHECKS, _FILE_PAUSE = 30, 2
_UNREADABLE = (ValueError, TypeError, LookupError, AttributeError, RecursionError, OverflowError)


class Batches:
    """A batch can be seen only with a key of the account that made it.

    No call raises, except `results`. A failure blames the key only if it is invalid or out of
    money: batches have their own limits, permissions and outages, which live calls do not share.
    """

    def __init__(
        self, client: Client, provider: Provider, secret: str | None, oauth: bool = False
    ) -> None:
        self._client, self._endpoint = client, client.endpoint(provider)
        self._secret = secret and secret.strip()
        self._headers = with_key(self._endpoint, self._secret, oauth)
        self._anthropic = provider.api == "anthropic"
        self._path = "/v1/messages/batches" if self._anthropic else "/batches"
        self._read = states.from_anthropic if self._anthropic else states.from_openai

    async def upload(self, lines: Sequence[Line], tag: str) -> str | Failure:
        """The id of the file. Anthropic takes no file, so there it is empty and nothing is sent.

        `tag` is of letters, digits, `_` and `-`, and belongs to one batch.
        """
        if self._anthropic:
            return ""
        boundary = uuid4().hex
        field = f"--{boundary}\r\nContent-Disposition: form-data; name="
        head = (
            f'{field}"purpose"\r\n\r\nbatch\r\n{field}"file"; filename="{_file_name(tag)}"\r\n'
            "Content-Type: application/jsonl\r\n\r\n"
        )
        form = _joined(head.encode(), lines, b"\n", f"\n\r\n--{boundary}--\r\n".encode())
        kind = f"multipart/form-data; boundary={boundary}"
        file = await self._call("POST", "/files", _file, form, kind)
        for _ in range(_FILE_CHECKS):  # Azure refuses a batch until it has read the file.
            if isinstance(file, Failure) or not file[1]:
                break
            await asyncio.sleep(_FILE_PAUSE)
            file = await self._call("GET", f"/files/{file[0]}", _file)
        return file if isinstance(file, Failure) else file[0]

    async def create(self, lines: Sequence[Line], file: str, tag: str) -> Batch | Failure:
        """After a failure that is `in_doubt`, `find` the batch before creating it again."""
        if self._anthropic:
            content = _joined(b'{"requests":[', lines, b",", b"]}")
        else:
            url = LINE_URLS[self._endpoint.provider.api]
            fields = {"input_file_id": file, "endpoint": url, "completion_window": "24h"}
            content = encode({**fields, "metadata": {TAG: tag}})
        made = await self._call("POST", self._path, self._read, content, creates=True)
        return made if isinstance(made, Failure) or self._anthropic else replace(made, tag=tag)

    async def find(self, tag: str, since: float, count: int) -> list[Batch] | Failure:
        """The batches that a create of `count` lines, begun at `since`, may have made.

        One with our `tag` is ours. Anthropic's have none, and are a shortlist, nearest in time
        first: one is ours only if its `results` have our ids. Until then it must not be cancelled,
        and it may not be deleted.
        """
        found, query = list[Batch](), {"limit": "100"}
        for _ in range(_MOST_PAGES):
            page = await self._call("GET", self._path, self._page, query=query)
            if isinstance(page, Failure):
                return page
            batches, following = page
            found += (batch for batch in batches if _may_be(batch, tag, since, count))
            # The newest come first. A tag is looked for further back, as it cannot mislead.
            oldest = since - _CLOCKS_DIFFER * (1 if self._anthropic else 100)
            if not following or all(batch.created_at < oldest for batch in batches):
                return sorted(found, key=lambda batch: abs(batch.created_at - since))
            query = query | following
        return Failure(Outcome.MALFORMED, Scope.REQUEST, detail="the list of batches has no end")

    async def status(self, batch_id: str) -> Batch | Failure:
        """The failure's status is 404 if the batch is gone, or is another account's."""
        return await self._call("GET", f"{self._path}/{batch_id}", self._read)

    async def cancel(self, batch_id: str) -> Batch | Failure:
        """The batch may take minutes to end. One that has already ended is given as it is."""
        asked = await self._call("POST", f"{self._path}/{batch_id}/cancel", self._read, b"")
        if isinstance(asked, Failure) and asked.status in (400, 409):
            batch = await self.status(batch_id)
            if isinstance(batch, Batch) and batch.state is not states.BatchState.RUNNING:
                return batch
        return asked

    async def results(
        self,
        batch: Batch,
        model: str,
        request_for: Callable[[str], Awaitable[Request | None]],
        fixes: tuple[ParameterFix, ...] = (),
    ) -> AsyncGenerator[tuple[str, Reply | Failure]]:
        """Each line's `custom_id` and result, at most once. Raises ResultsIncomplete.

        `request_for` gives the request of an id, or None to pass it over. A line that was never
        run is an unbilled failure with the outcome `INTERRUPTED`. One that is missing or damaged
        is not given at all, and may have been billed.
        """
        deployment = self._endpoint.provider.batch_deployments.get(model, model)
        given, unbilled = set[str](), dict[str, Failure]()
        async with aclosing(self._result_lines(batch)) as lines:
            async for custom_id, reply in lines:
                if custom_id in given or (request := await request_for(custom_id)) is None:
                    continue
                if isinstance(reply, Failure):
                    unbilled.setdefault(custom_id, reply)
                    continue
                body = bodies.build_for(self._endpoint, deployment, request, {}, fixes, Mode.BATCH)
                sent = SentRequest(self._endpoint, self._secret, request, body, fixes)
                result = await self._client.read(sent, reply)
                if isinstance(result, Failure) and reply.status >= 400:
                    # A line that is listed twice may have worked the second time.
                    unbilled[custom_id] = replace(result, billed=result.usage.total_tokens > 0)
                    continue
                given.add(custom_id)
                yield custom_id, result
        for custom_id, failure in unbilled.items():
            if custom_id not in given:
                yield custom_id, failure

    async def delete(self, batch: Batch) -> Failure | None:
        """Remove the prompts and answers of a batch that has ended. It is safe to repeat."""
        if self._anthropic:
            return await self._delete([f"{self._path}/{batch.id}"])
        files = filter(None, (batch.input_file, *batch.result_files))
        return await self._delete([f"/files/{file}" for file in files])

    async def delete_uploads(self, tag: str) -> Failure | None:
        """Remove what `upload` left for a batch that was never made, even if its id was lost."""
        if self._anthropic:
            return None

        def ours(listed: Json) -> list[str]:
            named = (file for file in listed["data"] if file.get("filename") == _file_name(tag))
            return [f"/files/{states.checked_id(file['id'])}" for file in named]

        paths = await self._call("GET", "/files", ours, query={"purpose": "batch"})
        return paths if isinstance(paths, Failure) else await self._delete(paths)

    async def _delete(self, paths: list[str]) -> Failure | None:
        failures = [await self._call("DELETE", path, lambda _: None) for path in paths]
        return next((each for each in failures if each and each.status != 404), None)

    def _page(self, listed: Json) -> tuple[list[Batch], dict[str, str]]:
        """Its batches, and the query for the next page if there is one."""
        batches = [self._read(fields) for fields in listed["data"] or ()]
        if cursor := (listed.get("paging") or {}).get("next_cursor"):  # Groq
            return batches, {"cursor": str(cursor)}
        name = "after_id" if self._anthropic else "after"
        return batches, {name: batches[-1].id} if listed.get("has_more") and batches else {}

    async def _result_lines(self, batch: Batch) -> AsyncGenerator[ResultLine]:
        paths = [f"/files/{file}/content" for file in batch.result_files]
        if self._anthropic:  # Not its `results_url`, which could send the key anywhere.
            paths = [f"{self._path}/{batch.id}/results"]
        for path in paths:
            sound = damaged = False
            async with aclosing(self._download(path)) as chunks:
                async for data in results.lines_of(chunks):
                    if line := results.parse(data):
                        sound = True
                        yield line
                    damaged = damaged or (not line and bool(data.strip()))
            if damaged and not sound:
                detail = "no line of the batch's results can be read"
                raise ResultsIncomplete(Failure(Outcome.MALFORMED, Scope.REQUEST, detail=detail))

    async def _download(self, path: str) -> AsyncGenerator[bytes]:
        arrival, response, clock = Arrival(), None, asyncio.get_running_loop().time
        if fault := key_fault(self._secret):
            raise ResultsIncomplete(fault)
        try:
            async with asyncio.timeout(_TIMEOUT):
                url, provider = self._endpoint.url_of(path), self._endpoint.provider
                response = await self._client.open(provider, "GET", url, self._headers, None)
                arrival.status, arrival.headers = response.status_code, response.headers
                if arrival.status >= 300:
                    await read_body(response, arrival.body, MOST_BYTES)
                    raise httpx.HTTPError("refused")
            chunks: AsyncIterator[bytes] = response.aiter_bytes()
            left: float = _TIMEOUT  # Only waiting counts, not the time that the reader takes.
            while True:
                began = clock()
                async with asyncio.timeout(left):
                    if (chunk := await anext(chunks, None)) is None:
                        return
                left += len(chunk) / _SLOWEST - (clock() - began)
                yield chunk
        except Exception as error:
            raise ResultsIncomplete(self._failure(arrival, error, _TIMEOUT)) from None
        finally:
            if response:
                await response.aclose()

    async def _call(
        self,
        method: str,
        path: str,
        read: Callable[[Any], T],
        content: bytes | None = None,
        kind: str = "application/json",
        *,
        query: dict[str, str] | None = None,
        creates: bool = False,
    ) -> T | Failure:
        """What `read` makes of the reply's JSON, or a failure."""
        if fault := key_fault(self._secret):
            return fault
        arrival, headers = Arrival(), self._headers | {"content-type": kind}
        timeout = _TIMEOUT + len(content or b"") // _SLOWEST
        try:
            async with asyncio.timeout(timeout):
                url = self._endpoint.url_of(path).copy_merge_params(query or {})
                provider = self._endpoint.provider
                await self._client.exchange(provider, url, headers, content, arrival, method)
        except Exception as error:
            return self._failure(arrival, error, timeout, creates)
        try:
            if arrival.status < 300:
                return read(json.loads(arrival.body or b"null"))
        except _UNREADABLE:
            pass
        return self._failure(arrival, None, timeout, creates)

    def _failure(
        self, arrival: Arrival, error: Exception | None, timeout: float, creates: bool = False
    ) -> Failure:
        status = arrival.status
        failure = interrupted(error, arrival, timeout) if error else None
        if not failure and status < 300:
            outcome = Outcome.NETWORK if error else Outcome.MALFORMED
            detail = "the reply broke off before its end" if error else "the reply cannot be read"
            failure = Failure(outcome, Scope.REQUEST, status, detail=detail, billed=True)
        if not failure:
            sent = SentRequest(self._endpoint, self._secret, Request(()), {}, ())
            refusal = replies.read(sent, arrival, self._client.clock())
            assert isinstance(refusal, Failure)
            outcome, detail = refusal.outcome, states.without_prompt(refusal.detail)
            if QUEUE_FULL.encode() in arrival.body:  # Azure says so at once.
                outcome, detail = Outcome.RATE_LIMIT, f"{QUEUE_FULL}: {detail}"
            # A gateway may give up while the provider behind it goes on.
            doubt = status >= 499 or status == 408
            failure = replace(refusal, outcome=outcome, detail=detail, fixes=(), billed=doubt)
        of_key = failure.scope is Scope.KEY and failure.outcome in (Outcome.AUTH, Outcome.QUOTA)
        scope = Scope.KEY if of_key else Scope.REQUEST
        return replace(failure, scope=scope, billed=creates and failure.billed)


def _may_be(batch: Batch, tag: str, since: float, count: int) -> bool:
    if batch.tag is not None:
        return batch.tag == tag
    # The largest create takes about 20 minutes at the slowest speed that we allow.
    return (
        batch.total == count and -_CLOCKS_DIFFER <= batch.created_at - since <= 3 * _CLOCKS_DIFFER
    )


def _file(fields: Json) -> tuple[str, bool]:
    """Its id, and whether the provider is still reading it."""
    return states.checked_id(fields["id"]), fields.get("status") in ("pending", "running")


def _file_name(tag: str) -> str:
    return f"{TAG}-{states.checked_id(tag)}.jsonl"


def _joined(head: bytes, lines: Sequence[Line], separator: bytes, tail: bytes) -> bytes:
    """With one copy of the lines, which may be hundreds of megabytes."""
    pieces = [piece for each in lines for piece in (separator, each.data)]
    return b"".join([head, *pieces[1:], tail])
