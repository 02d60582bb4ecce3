"""Vectors from a model on this machine. It runs in a child process, so the gateway stays small."""

import asyncio
import contextlib
import importlib.util
import subprocess
import sys
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor

import msgspec

from hermes_gateway import outside_json
from hermes_gateway.models.base import ModelError

DEFAULT_MODEL = "Xenova/all-MiniLM-L6-v2"
#: Small, so that one chat's backlog delays another's question by little.
BATCH = 8


class LocalEmbedder:
    """Gets vectors from a worker process, which it starts when first needed and again if it dies."""

    def __init__(self, name: str, environment: Mapping[str, str]) -> None:
        self.name = name
        self._environment = environment
        self._thread = ThreadPoolExecutor(1, "embeddings")
        self._process: subprocess.Popen[bytes] | None = None

    async def embed(self, texts: Sequence[str]) -> list[list[float]]:
        vectors = []
        for start in range(0, len(texts), BATCH):
            vectors += await asyncio.wrap_future(self._thread.submit(self._ask, texts[start : start + BATCH]))
        return vectors

    def close(self) -> None:
        self._thread.shutdown(wait=False, cancel_futures=True)
        if self._process:
            self._process.kill()

    def _ask(self, texts: Sequence[str]) -> list[list[float]]:
        if self._process is None or self._process.poll() is not None:
            self._process = self._start()
        process = self._process
        assert process.stdin and process.stdout
        with contextlib.suppress(BrokenPipeError):
            process.stdin.write(msgspec.json.encode(texts) + b"\n")
            process.stdin.flush()
        line = process.stdout.readline()
        answer = outside_json.decode(line) if line.endswith(b"\n") else "its process died"
        if isinstance(answer, list):
            return answer
        process.kill()
        process.wait()
        raise ModelError(
            f"The local embedding model {self.name} failed ({answer}). embeddings.model must name a Hugging "
            "Face model or a folder that has tokenizer.json and onnx/model.onnx."
        )

    def _start(self) -> subprocess.Popen[bytes]:
        if not all(map(importlib.util.find_spec, ("onnxruntime", "tokenizers", "huggingface_hub"))):
            raise ModelError(
                "There is nothing to make embeddings with. Set embeddings.model to a model at an endpoint, "
                f"or run `{sys.executable} -m pip install '.[embeddings]'` "
                "in your clone of hermes-gateway for a local one."
            )
        return subprocess.Popen(
            (sys.executable, "-P", "-m", "hermes_gateway.models.embeddings.worker", self.name),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            env=self._environment,
        )
