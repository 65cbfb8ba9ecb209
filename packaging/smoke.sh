#!/usr/bin/env bash
# smoke.sh CPU PROGRAM: runs another processor's drayman under qemu-user. Its worker is this machine's llama-server.
set -Eeuo pipefail
qemu=$(command -v "qemu-$1-static" || command -v "qemu-$1") || {
  echo "$2 is not run: there is no qemu-$1 (Debian has it in qemu-user-static)"
  [ "${DRAYMAN_TEST_REQUIRE-}" != 1 ]
  exit
}
work=$(mktemp -d)
server=
trap 'if [ -n "$server" ]; then kill "$server"; wait "$server"; fi; rm -rf "$work"' EXIT
trap 'echo "smoke.sh: line $LINENO failed: $BASH_COMMAND"; cat "$work/log"' ERR
drayman=("$qemu" "$2" -f "$work/drayman.yaml")

bin/dist models "$work"
# The model `late` cannot load before the file `go` exists, so its job is surely unfinished at the kill.
cat >"$work/drayman.yaml" <<END
listen: 127.0.0.1:0
state_dir: ./state
data_dir: ./data
models:
  chat: {source: ./chat.gguf, engine_path: "$DRAYMAN_TEST_LLAMA_SERVER"}
  late:
    cmd: [sh, -c, 'until [ -e go ]; do sleep 0.1; done; exec "$DRAYMAN_TEST_LLAMA_SERVER" -m chat.gguf --port \${PORT}']
    memory: 200MiB
END

start() {
  "${drayman[@]}" serve 2>"$work/log" &
  server=$!
  for _ in $(seq 1200); do
    url=$(grep -so 'listening on http://[0-9.:]*' "$work/log" | cut -d ' ' -f 3) && return
    kill -0 "$server"
    sleep 0.1
  done
  false
}

# chat MODEL [FLAG OF CURL...]
chat() {
  curl -fsS --noproxy '*' --max-time 120 "$url/v1/chat/completions" "${@:2}" \
    -d '{"model": "'"$1"'", "max_tokens": 7, "messages": [{"role": "user", "content": "Hello"}]}'
}

seven_tokens() { grep -E '"completion_tokens": *7\b' >/dev/null; }

start
chat chat | seven_tokens
job=$(chat late -H 'Prefer: respond-async' | sed -E 's/.*"job_id": *"([^"]*)".*/\1/')
kill -KILL "$server"
wait "$server" 2>/dev/null || true
touch "$work/go"
start
timeout 120 "${drayman[@]}" jobs wait "$job" 2>/dev/null | seven_tokens
kill "$server"
wait "$server"
server=
echo "$("${drayman[@]}" version) served a chat, finished a job across kill -9, and stopped"
