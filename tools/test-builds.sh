#!/usr/bin/env bash
# Runs the tests, and then runs those that used llama-server again on a second build of it.
#
# Usage: test-builds.sh SECOND_LLAMA_SERVER [FLAG...] PACKAGE...
# If the first argument is empty, the tests run only once. The flags are go test's, for the first run.
set -euo pipefail

second=${1?usage: test-builds.sh SECOND_LLAMA_SERVER [FLAG...] PACKAGE...}
shift
if [ -z "$second" ]; then
  exec go test -vet=off "$@"
fi

# testkit.LlamaServer adds a line for each test that calls it: the test's name, and its package's folder.
# The file's name is new each time, so that go does not answer for those tests from its cache.
list=$(mktemp)
trap 'rm -f "$list"' EXIT
DRAYMAN_TEST_ENGINE_LIST=$list DRAYMAN_TEST_OTHER_LLAMA_SERVER=$second go test -vet=off "$@"

mapfile -t tests < <(cut -d' ' -f1 "$list" | sort -u)
mapfile -t packages < <(cut -d' ' -f2- "$list" | sort -u)
if [ ${#tests[@]} = 0 ]; then
  echo "No test used llama-server, so there is nothing to run on $second."
  exit
fi
echo "Running ${#tests[@]} tests again on $second"
pattern=$(IFS='|' && echo "^(${tests[*]})\$")
first=${DRAYMAN_TEST_LLAMA_SERVER-}
DRAYMAN_TEST_LLAMA_SERVER=$second DRAYMAN_TEST_OTHER_LLAMA_SERVER=$first go test -vet=off -run "$pattern" "${packages[@]}"
