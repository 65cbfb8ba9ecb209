#!/usr/bin/env bash
# check.sh deb|clone: installs drayman outside the checkout, and runs the demo on it as a new user would,
# with an empty home folder and no Go. With TINY set, the models are generated rather than pulled.
set -Eeuo pipefail
work=$(mktemp -d)
installed=
trap 'if [ -n "$installed" ]; then dpkg --purge drayman >/dev/null; fi; rm -rf "$work"' EXIT
trap 'echo "check.sh: line $LINENO failed: $BASH_COMMAND" >&2' ERR
chmod 755 "$work"
mkdir "$work"/{home,path,models}
cp bin/demo "$work"
bin/dist models "$work/models"
chmod -R a+rX "$work/models"

from_clone() {
  git clone -q "file://$PWD" "$work/clone"
  make -C "$work/clone" install PREFIX="$work/prefix"
  rm -rf "$work/clone"
  prefix=$work/prefix
}

from_deb() {
  deb=$(echo "$PWD"/dist/drayman_*_"$(dpkg --print-architecture)".deb)
  (cd dist && sha256sum --quiet -c SHA256SUMS)
  if command -v lintian >/dev/null; then lintian --fail-on error,warning "$deb"; fi
  # The check ends with a purge, so it keeps away from a drayman that somebody uses.
  if [ "$EUID" = 0 ] && [ ! -e /etc/drayman ] && [ ! -e /var/lib/drayman ] && [ ! -e /usr/bin/drayman ]; then
    installed=1 prefix=/usr
    dpkg -i "$deb"
  else
    echo "The package is only unpacked: installing it needs root, and a machine without drayman."
    dpkg-deb -x "$deb" "$work/root"
    prefix=$work/root/usr
  fi
}

demo() {
  local tool keep=() name models=()
  # Of this machine it keeps a conda tool, Debian's programs without Go, and the way to the network.
  for tool in micromamba mamba conda; do
    if command -v $tool >/dev/null; then ln -s "$(command -v $tool)" "$work/path"; fi
  done
  find /usr/bin/ -mindepth 1 -maxdepth 1 ! -name go ! -name llama-server ! -name '*mamba' ! -name conda -exec ln -s -t "$work/path" {} +
  for name in $(compgen -e); do
    case $name in *_PROXY | *_proxy | SSL_CERT_* | *_CA_BUNDLE | HF_ENDPOINT | HF_HUB_*_TIMEOUT | DRAYMAN_GITHUB_API) keep+=("$name=${!name}") ;; esac
  done
  if [ -n "${TINY-}" ]; then models=("$work"/models/*.gguf); fi
  (cd "$work/home" && env -i "${keep[@]}" HOME="$work/home" PATH="$work/path" DRAYMAN="$prefix/bin/drayman" "$work/demo" "${models[@]}")
  test -d "$work/home/.local/share/drayman/engines/llama.cpp/builds"
  test -s "$prefix/share/doc/drayman/THIRD-PARTY-NOTICES"
}

life_of_the_package() {
  echo "== draymanctl, upgrade, removal and purge"
  if command -v systemd-analyze >/dev/null; then
    systemd-analyze verify --man=no --recursive-errors=no /lib/systemd/system/drayman.service
    systemd-analyze security --offline=true --threshold=25 /lib/systemd/system/drayman.service | tail -n 1
  fi
  # shellcheck disable=SC2016 # PORT is drayman's
  printf '  idle: {cmd: "true ${PORT}", memory: 1MiB}\nkeys:\n  admin: {env: ADMIN_KEY}\n' >>/etc/drayman/drayman.yaml
  echo 'ADMIN_KEY="a key"' >>/etc/drayman/drayman.env
  # With no database yet, `check` asks whatever listens at this address, and that is not this script's server.
  sed -i 's/^listen: .*/listen: 127.0.0.1:0/' /etc/drayman/drayman.yaml
  /usr/sbin/draymanctl check
  /usr/sbin/draymanctl pull "$work/models/chat.gguf"
  /usr/sbin/draymanctl bench show >/dev/null
  test -z "$(find /var/lib/drayman /var/cache/drayman ! -user drayman)"
  dpkg -i "$deb" >/dev/null
  dpkg --remove drayman >/dev/null
  test ! -e /usr/bin/drayman
  grep -q idle /etc/drayman/drayman.yaml
  test -s /var/lib/drayman/state/drayman.db
  dpkg --purge drayman >/dev/null
  installed=
  test ! -e /etc/drayman
  test ! -e /var/lib/drayman
}

"from_$1"
demo
if [ -n "$installed" ]; then life_of_the_package; fi
echo "== drayman works when installed from the $1"
