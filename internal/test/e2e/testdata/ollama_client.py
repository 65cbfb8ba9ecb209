"""Takes a model from pull to delete with Ollama's Python client, on the server that OLLAMA_HOST names.

Usage: ollama_client.py HUB_NAME
"""

import sys
import time

import ollama

source = sys.argv[1]
brief = {"num_predict": 8, "temperature": 0}


def listed():
    return [m.model for m in ollama.list().models]


assert listed() == [], listed()
lines = list(ollama.pull(source, stream=True))
assert lines[-1].status == "success", lines
assert any(line.digest and line.completed == line.total for line in lines), lines
assert ollama.pull(source).status == "success"

(model,) = ollama.list().models
name = model.model
assert model.size > 0 and model.details.family == "llama", model
assert "completion" in ollama.show(name.upper()).capabilities

chunks = ollama.chat(source, [{"role": "user", "content": "Hello"}], options=brief, stream=True)
assert "".join(chunk.message.content for chunk in chunks)
first = ollama.generate(name, "Hello", options=brief)
second = ollama.generate(name, "Hello", context=first.context, options=brief, keep_alive="2h")
assert second.prompt_eval_count > first.prompt_eval_count, (first, second)
(running,) = ollama.ps().models
assert round((running.expires_at.timestamp() - time.time()) / 3600) == 2, running
assert ollama.generate(name, keep_alive=0).done_reason == "unload"
assert not ollama.ps().models

assert ollama.copy(name, "mine").status == "success"
assert sorted(listed()) == sorted([name, "mine:latest"]), listed()
assert ollama.delete(name).status == "success"
assert ollama.generate("mine", "Hello", options=brief).response == first.response
assert ollama.delete("mine:latest").status == "success"
assert listed() == [], listed()
try:
    ollama.show(name)
    sys.exit("a deleted model was shown")
except ollama.ResponseError as error:
    assert error.status_code == 404, error
