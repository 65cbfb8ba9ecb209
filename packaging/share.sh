#!/bin/sh
# share.sh SECONDS OS/ARCH...: fills bin/share with what is installed beside the program.
set -eu
umask 022
seconds=$1
shift
share=bin/share doc=bin/share/doc/drayman
rm -rf $share
mkdir -p $doc $share/man/man1 $share/bash-completion/completions $share/zsh/site-functions $share/fish/vendor_completions.d

bin/drayman completion bash >$share/bash-completion/completions/drayman
bin/drayman completion zsh >$share/zsh/site-functions/_drayman
bin/drayman completion fish >$share/fish/vendor_completions.d/drayman.fish
bin/dist manual bin/drayman "$seconds" >$share/man/man1/drayman.1
bin/dist notices "$@" >$doc/THIRD-PARTY-NOTICES

# Not whole folders: trying an example leaves state and keys beside it.
{
  find LICENSE NOTICE README.md CHANGELOG.md docs -type f ! -name '.*' ! -path 'docs/benchmarks/*.json*'
  git ls-files examples 2>/dev/null || find examples -type f
} | while read -r file; do
  mkdir -p "$doc/$(dirname "$file")"
  install -m 644 "$file" "$doc/$file"
done
install -m 644 packaging/drayman.yaml packaging/drayman.service $doc/examples
install -m 644 internal/api/openapi/openapi.yaml internal/config/drayman.schema.json $doc
