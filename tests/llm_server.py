"""An OpenAI-style server that sleeps instead of computing, so that its timing is known.

It counts a word as a token, caches the starts of prompts, and has the habits of real servers as
flags. At most `--slots` replies are written at once, and the others wait.
"""

import argparse
import asyncio
import json
import ssl
import time
from contextlib import suppress

HEAD = (
    b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nTransfer-Encoding: chunked\r\n"
    b"Keep-Alive: timeout=5, max=100\r\n\r\n"
)
NATURAL_TOKENS = 5  # of a reply whose length is not forced


def parse_flags():
    parser = argparse.ArgumentParser()
    parser.add_argument("--host", default="127.0.0.1")
    parser.add_argument("--port", type=int, default=0)
    parser.add_argument("--slots", type=int, default=10_000)
    parser.add_argument("--ttft", type=float, default=0.02)
    parser.add_argument("--tpot", type=float, default=0.002)
    parser.add_argument("--crowding", type=float, default=0, help="TPOT for each other stream")
    parser.add_argument("--context", type=int, default=10**6)
    parser.add_argument("--tokens-an-event", type=int, default=1)
    parser.add_argument("--ignore-eos", choices=("heed", "refuse", "overlook"), default="heed")
    parser.add_argument("--fail-every", type=int, default=0, help="with an event, and then [DONE]")
    parser.add_argument("--no-usage", action="store_true")
    parser.add_argument("--log", help="gets a line of JSON for each request")
    parser.add_argument("--certificate", help="a file with its chain and its key, for TLS")
    return parser.parse_args()


def chunk(event):
    data = f"data: {event if isinstance(event, str) else json.dumps(event)}\n\n".encode()
    return b"%x\r\n%s\r\n" % (len(data), data)


def event_of(is_chat, text, finish_reason=None):
    """Makes an event that is about as long as a real server's."""
    output = {"delta": {"content": text}} if is_chat else {"text": text}
    choice = {"index": 0, **output, "logprobs": None, "finish_reason": finish_reason}
    kind = "chat.completion.chunk" if is_chat else "text_completion"
    about = {"id": "cmpl-" + "0" * 32, "object": kind, "created": 1798511802, "model": "m"}
    return about | {"choices": [choice]}


def whole_reply(status, document):
    body = json.dumps(document)
    head = f"HTTP/1.1 {status} -\r\nConnection: close\r\nContent-Length: {len(body)}"
    return f"{head}\r\n\r\n{body}".encode()


def refusal(status, message):
    return whole_reply(status, {"error": {"code": status, "message": message}})


def words_of(body):
    if "messages" not in body:
        return body["prompt"].split() if isinstance(body["prompt"], str) else body["prompt"]
    contents = (message.get("content") or "" for message in body["messages"])
    parts = (each if isinstance(each, list) else [{"text": each}] for each in contents)
    return " ".join(part.get("text", "") for each in parts for part in each).split()


class Server:
    def __init__(self, flags):
        self.flags = flags
        self.slots = asyncio.Semaphore(flags.slots)
        self.cache = {}  # a tree of the words that prompts began with
        self.requests = self.writing = self.events = 0

    async def serve(self, reader, writer):
        # Like llama-server, it closes after a stream, whatever its header says.
        with suppress(OSError, asyncio.IncompleteReadError):
            first, *lines = (await reader.readuntil(b"\r\n\r\n")).decode().strip().split("\r\n")
            headers = {name.lower(): text for name, text in (n.split(": ", 1) for n in lines)}
            if first.startswith("GET"):
                writer.write(whole_reply(200, {"events": self.events}))
            else:
                body = json.loads(await reader.readexactly(int(headers["content-length"])))
                await self.answer(first.split()[1], headers, body, writer)
            await writer.drain()
        writer.close()

    async def answer(self, path, headers, body, writer):
        flags, words = self.flags, words_of(body)
        if flags.log:
            with open(flags.log, "a") as log:
                print(json.dumps({"path": path, "headers": headers, "body": body}), file=log)
        if "ignore_eos" in body and flags.ignore_eos == "refuse":
            writer.write(refusal(422, "Unexpected keys in the request: {'ignore_eos'}"))
        elif len(words) > flags.context:
            cause = f"request ({len(words)} tokens) exceeds the available context size"
            writer.write(refusal(400, cause))
        else:
            await self.stream(body, words, writer)

    async def stream(self, body, words, writer):
        flags, is_chat = self.flags, "messages" in body
        self.requests += 1
        fails = flags.fail_every and self.requests % flags.fail_every == 0
        limit = body.get("max_completion_tokens") or body.get("max_tokens") or 10**6
        limit = min(limit, flags.context - len(words))
        is_forced = body.get("ignore_eos") and flags.ignore_eos == "heed"
        tokens = limit if is_forced else min(limit, NATURAL_TOKENS)
        cached = self.remember(words)
        # Like transformers, it sends the role before it has done any work.
        role = {"choices": [{"index": 0, "delta": {"role": "assistant", "content": ""}}]}
        writer.write(HEAD + (chunk(role) if is_chat else b""))
        async with self.slots:
            self.writing += 1
            try:
                await self.write_tokens(is_chat, tokens // 2 if fails else tokens, writer)
            finally:
                self.writing -= 1
        usage = {
            "prompt_tokens": len(words),
            "completion_tokens": tokens,
            "total_tokens": len(words) + tokens,
            "prompt_tokens_details": {"cached_tokens": cached},
        }
        events = [event_of(is_chat, "", "length" if tokens == limit else "stop")]
        if fails:
            events = [{"error": {"message": "Context size has been exceeded.", "code": 500}}]
        elif not flags.no_usage:
            events.append({"choices": [], "usage": usage})
        writer.write(b"".join(map(chunk, [*events, "[DONE]"])) + b"0\r\n\r\n")

    async def write_tokens(self, is_chat, tokens, writer):
        flags, step = self.flags, self.flags.tokens_an_event
        whole = chunk(event_of(is_chat, " word" * step))
        due = time.monotonic() + flags.ttft
        for _ in range(0, tokens, step):
            await asyncio.sleep(due - time.monotonic())
            if writer.is_closing():
                raise ConnectionResetError
            writer.write(whole)
            self.events += 1
            due += step * (flags.tpot + flags.crowding * (self.writing - 1))

    def remember(self, words):
        """Notes a prompt, and counts the words that an earlier one began with too."""
        node, cached = self.cache, 0
        for word in words:
            cached += word in node
            node = node.setdefault(word, {})
        return cached


async def main():
    flags, tls = parse_flags(), None
    if flags.certificate:
        tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        tls.load_cert_chain(flags.certificate)
    serve = Server(flags).serve
    listener = await asyncio.start_server(serve, flags.host, flags.port, backlog=1024, ssl=tls)
    print(listener.sockets[0].getsockname()[1], flush=True)
    await listener.serve_forever()


if __name__ == "__main__":
    asyncio.run(main())
