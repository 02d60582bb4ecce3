"""The child process that runs a local embedding model: a JSON list of texts in, a line of vectors out.

It ends when its input does, so it never outlives the gateway.
"""

import json
import os
import sys
from pathlib import Path

MAX_TOKENS = 256


def _locate(model: str, name: str) -> str:
    if (folder := Path(model).expanduser()).is_dir():
        return str(folder / name)
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    cached = try_to_load_from_cache(model, name)
    return cached if isinstance(cached, str) else str(hf_hub_download(model, name))


class Model:
    """An ONNX sentence model with its tokenizer. A text's vector is the mean of its tokens' vectors."""

    def __init__(self, name: str) -> None:
        import onnxruntime
        from tokenizers import Tokenizer

        # faster-whisper needs tokenizers 0.x. That shares the file's format with 1.x, but not the setters.
        written = json.loads(Path(_locate(name, "tokenizer.json")).read_bytes())
        truncation = {"max_length": MAX_TOKENS, "direction": "Right", "strategy": "LongestFirst", "stride": 0}
        tokenizer = Tokenizer.from_str(json.dumps(written | {"truncation": truncation, "padding": None}))
        self._tokenizer = tokenizer.compile() if hasattr(tokenizer, "compile") else tokenizer
        options = onnxruntime.SessionOptions()
        # The other cores are for the gateway.
        options.intra_op_num_threads = 1
        self._session = onnxruntime.InferenceSession(_locate(name, "onnx/model.onnx"), options)

    def embed(self, text: str) -> list[float]:
        encoded = self._tokenizer.encode(text)
        known = {
            "input_ids": encoded.ids,
            "attention_mask": encoded.attention_mask,
            "token_type_ids": encoded.type_ids,
        }
        inputs = {each.name: [known[each.name]] for each in self._session.get_inputs()}
        vector: list[float] = self._session.run(None, inputs)[0][0].mean(axis=0).tolist()
        return vector


def main(name: str) -> None:
    # Whatever a library prints must not pass for an answer.
    answers = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    try:
        model = Model(name)
        for line in sys.stdin:
            print(json.dumps([model.embed(text) for text in json.loads(line)]), file=answers, flush=True)
    except Exception as error:
        # The parent reports it, and starts another process for the next request.
        print(json.dumps(f"{type(error).__name__}: {error}"[:500]), file=answers, flush=True)


if __name__ == "__main__":
    main(sys.argv[1])
