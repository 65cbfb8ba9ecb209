#!/usr/bin/env bash
# Unpacks the llama.cpp of Debian testing into DIR and prints the path of its llama-server, so that tests and
# benchmarks can run on a recent build. It needs no root, and leaves the system's packages and lists alone.
# Remove DIR to get a newer build.
#
# Usage: debian-llama-server.sh DIR
# On a system that cannot get Debian's packages, it says why, prints no path and succeeds. With
# DRAYMAN_TEST_REQUIRE=1, as in CI, a download that fails is an error.
set -euo pipefail

dir=$(realpath -m "${1:?usage: debian-llama-server.sh DIR}" 2>/dev/null) || dir=${1:?}
suite=testing
keyring=/usr/share/keyrings/debian-archive-keyring.gpg
server=$dir/usr/bin/llama-server

unavailable() {
  echo "Debian's build of llama.cpp is left out: $1." >&2
  exit 0
}

# system_mirror prints the address from which this system gets the main part of Debian.
system_mirror() {
  local codename
  codename=$(sed -n 's/^VERSION_CODENAME=//p' /etc/os-release)
  # shellcheck disable=SC2016 # apt expands these fields
  apt-get indextargets --no-release-info --format '$(RELEASE) $(COMPONENT) $(REPO_URI)' |
    awk -v suites="^($codename|oldstable|stable|testing|unstable|sid)\$" '$1 ~ suites && $2 == "main" && !found++ { print $3 }'
}

# download puts the packages, with all that they depend on, into $work/archives. With an empty list of
# installed packages, apt fetches even the C library, which may be newer than the system's.
download() {
  mkdir -p "$work"/{none,lists/partial,archives/partial}
  touch "$work/status"
  echo "deb [arch=$architecture signed-by=$keyring] $mirror $suite main" >"$work/sources.list"
  # The system's hooks would refresh its own caches.
  echo '#clear APT::Update;' >"$work/apt.conf"
  local apt=(
    apt-get -qq -c "$work/apt.conf"
    -o "Dir::Etc::SourceList=$work/sources.list" -o "Dir::Etc::SourceParts=$work/none"
    -o Dir::Etc::Preferences=/dev/null -o "Dir::Etc::PreferencesParts=$work/none" -o APT::Default-Release=
    -o "Dir::State=$work" -o "Dir::State::Status=$work/status" -o "Dir::Cache=$work"
    -o "APT::Sandbox::User=$(id -un)" -o Debug::NoLocking=true
    -o Acquire::Languages=none -o Acquire::Retries=3
  )
  "${apt[@]}" update --error-on=any &&
    "${apt[@]}" install --yes --download-only --no-install-recommends "$@"
}

# relocate makes the programs use the unpacked loader and libraries once they are in $dir. A script that
# called the loader would do too, but then the loader would be the process's program, and llama-server
# could not start copies of itself.
relocate() {
  local root=$1 loader libraries program
  loader=$(cd "$root" && echo usr/lib/*-linux-gnu/ld-linux-*.so.?)
  libraries=${loader%/*}
  local patchelf=("$root/$loader" --library-path "$root/$libraries" "$root/usr/bin/patchelf")
  for program in "$root"/usr/bin/llama-*; do
    "${patchelf[@]}" --set-interpreter "$dir/$loader" "$program"
  done
  # Unlike a RUNPATH, an RPATH also holds for the libraries that libraries load.
  "${patchelf[@]}" --force-rpath --set-rpath "$dir/$libraries:$dir/$libraries/llama" "$root"/usr/bin/llama-*
  "${patchelf[@]}" --remove-rpath "$root/$libraries"/llama/*.so
  # ggml looks beside the program for its code for each kind of CPU.
  find "$root/$libraries/ggml" -name 'libggml-cpu*.so' -exec mv -t "$root/usr/bin" {} +
}

if [ ! -x "$server" ]; then
  grep -qsx 'ID=debian' /etc/os-release || unavailable "this system is not Debian"
  architecture=$(dpkg --print-architecture)
  [[ $architecture =~ ^(amd64|arm64)$ ]] || unavailable "this system is $architecture, not amd64 or arm64"
  mirror=$(system_mirror)
  [ -n "$mirror" ] || unavailable "apt's sources name no mirror of Debian"

  echo "Unpacking llama.cpp from Debian $suite into $dir" >&2
  mkdir -p "${dir%/*}"
  work=$(mktemp -d "$dir.XXXXXX")
  trap 'rm -rf "$work"' EXIT
  if ! download llama.cpp-tools patchelf >&2; then
    [ "${DRAYMAN_TEST_REQUIRE-}" != 1 ] || exit 1
    unavailable "apt could not fetch it"
  fi
  for package in "$work"/archives/*.deb; do
    dpkg-deb --extract "$package" "$work/root"
  done
  relocate "$work/root"
  # The folder appears whole or not at all. Another run may have been quicker.
  mv -T "$work/root" "$dir" || [ -x "$server" ]
fi
echo "$server"
