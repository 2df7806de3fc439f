# shellcheck shell=bash
# Functions that install programs from conda-forge, Debian and Go modules into the lab's cache.

cache=${DEFLAKE_LAB_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/deflake-lab}
bin=$cache/bin
# shellcheck disable=SC2034 # The scripts that source this use it.
tests=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
# The two install.sh may run at once, so each has a lock, a log and apt state of its own.
installer=$(basename "$(cd "$(dirname "$0")" && pwd)")
log=$cache/install-$installer.log

give_up() {
  echo "The lab cannot run here: $*" >&2
  exit 2
}

# relink TARGET LINK. Another lab may be using the link, so a right one is left alone.
relink() {
  [[ $(readlink "$2") == "$1" ]] || ln -sfn "$1" "$2"
}

# link NAME PATH
link() {
  relink "$2" "$bin/$1"
}

# Some programs on PATH are too old, or lack what the lab needs.
suitable() {
  local name=$1 path=$2 version
  case $name in
    containerd | ctr)
      version=$("$path" --version 2>/dev/null | grep -oE '[0-9]+\.[0-9]+\.[0-9]+' | head -n 1)
      [[ $version == 1.7.* && ${version##*.} -ge 14 ]]
      ;;
    containerd-shim-runc-v2) [[ $(dirname "$path") == "$(dirname "$(readlink "$bin/containerd")")" ]] ;;
    # gcloud's kubectl is a wrapper that calls the server to choose a version.
    kubectl) ! "$path" version --client 2>/dev/null | grep -q dispatcher ;;
    go) [[ $("$path" env GOVERSION) > go1.26 ]] ;;
    time) [[ $path == /* ]] ;;
    busybox) ! ldd "$path" >/dev/null 2>&1 ;;
  esac
}

# Succeeds if the program is in the cache, or could be linked into it from PATH.
have() {
  local path
  [[ -x $bin/$1 ]] && return
  path=$(command -v "$1") && suitable "$1" "$path" && link "$1" "$path"
}

# conda_install DIRECTORY PACKAGE...
conda_install() {
  local conda
  conda=$(command -v micromamba || command -v mamba || command -v conda) ||
    give_up "it needs $2 on PATH, or micromamba, mamba or conda to install it from conda-forge."
  echo "lab: installing $2" >&2
  rm -rf "$1"
  "$conda" create --yes --quiet --prefix "$1" --override-channels --channel conda-forge "${@:2}" >"$log" 2>&1 ||
    give_up "$2 could not be installed from conda-forge (see $log). Fix the package source, or put the program on PATH."
}

# from_conda PACKAGE PROGRAM...
from_conda() {
  local package=$1 prefix=$cache/conda/${1%%=*} name installed=''
  shift
  for name in "$@"; do
    have "$name" && continue
    [[ -n $installed ]] || conda_install "$prefix" "$package"
    installed=yes
    link "$name" "$prefix/bin/$name"
  done
}

debian_mirror() {
  local mirror
  command -v apt-get >/dev/null || give_up "it needs packages from Debian, and this machine has no apt-get. Use Debian 12 or 13."
  # shellcheck disable=SC2016 # $(...) is apt's own syntax here.
  mirror=${DEFLAKE_LAB_DEBIAN_MIRROR:-$(apt-get indextargets --no-release-info --format '$(REPO_URI)' | grep -m 1 '/debian/$' || true)}
  [[ -n $mirror ]] || give_up "it needs packages from Debian, and apt has no Debian mirror. Set DEFLAKE_LAB_DEBIAN_MIRROR to one."
  echo "$mirror"
}

# Unpacks a Debian package into the cache, with apt state of its own: the host's packages stay as they are.
# debian_unpack SUITE PACKAGE
debian_unpack() {
  local suite=$1 package=$2 state=$cache/apt/$installer/$1 target=$cache/debian/$1/$2 mirror
  [[ -d $target ]] && return
  mirror=$(debian_mirror)
  echo "lab: installing $package from Debian $suite" >&2
  mkdir -p "$state/lists/partial" "$state/debs" "$cache/debian/$suite"
  echo "deb [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] $mirror $suite main" >"$state/sources.list"
  # The last two options keep apt from parsing its lists again for each package, and from fetching metadata for desktops.
  local apt=(apt-get -o "Dir::Etc::SourceList=$state/sources.list" -o Dir::Etc::SourceParts=- -o "Dir::State::Lists=$state/lists"
    -o "Dir::Cache=$state" -o Dir::State::Status=/dev/null -o APT::Sandbox::User=root -o APT::Update::Error-Mode=any
    -o Dir::Cache::pkgcache=pkgcache.bin -o Acquire::IndexTargets::deb::DEP-11::DefaultEnabled=false)
  {
    rm -rf "$state"/debs/* "$target.partial" &&
      "${apt[@]}" update && (cd "$state/debs" && "${apt[@]}" download "$package") &&
      dpkg-deb -x "$state"/debs/*.deb "$target.partial" && mv "$target.partial" "$target"
  } >"$log" 2>&1 ||
    give_up "$package could not be downloaded from Debian $suite (see $log). Fix the package source, or set DEFLAKE_LAB_DEBIAN_MIRROR."
}

# from_debian SUITE PACKAGE PATH_IN_PACKAGE...
from_debian() {
  local suite=$1 package=$2 path
  shift 2
  for path in "$@"; do
    have "${path##*/}" && continue
    debian_unpack "$suite" "$package"
    link "${path##*/}" "$cache/debian/$suite/$package/$path"
  done
}

# run_go MODULE_DIRECTORY ARGUMENT...
run_go() {
  CGO_ENABLED=0 "$bin/go" -C "$1" "${@:2}" 2>"$log" ||
    give_up "\`go ${*:2}\` failed in $1 (see $log). Check that Go modules can be downloaded."
}

# Optimising would lengthen a first build. The standard library has the flags of Cluster API's suite, so that it is compiled once.
# go_build MODULE_DIRECTORY OUTPUT PACKAGE
go_build() {
  run_go "$1" build -buildvcs=false -gcflags='all=-N -l -dwarf=false' -gcflags=std=-dwarf=false -ldflags='-s -w' -o "$2" "$3"
}

# CRDs and manifests are part of their projects' Go modules.
# module_source MODULE_DIRECTORY DEPENDENCY LINK
module_source() {
  run_go "$1" mod download "$2"
  mkdir -p "$(dirname "$3")"
  relink "$(run_go "$1" list -m -f '{{.Dir}}' "$2")" "$3"
}

require_root() {
  [[ $(uname -s) == Linux ]] || give_up "it needs Linux, for namespaces and a real kubelet. \`make unit\` runs anywhere."
  [[ $(id -u) == 0 ]] ||
    give_up "it needs root, to create namespaces and run a kubelet. Try \`sudo -E env PATH=\"\$PATH\" make ...\`; \`make unit\` needs no root."
  unshare --mount --net --pid --cgroup --fork true 2>/dev/null ||
    give_up "it needs \`unshare\` (util-linux) and the right to create namespaces. In a container, run with --privileged."
}

# Calls install_GROUP for each argument, one process at a time, and prints the cache's path.
install_groups() {
  local group
  mkdir -p "$bin"
  if command -v flock >/dev/null; then
    exec 9>"$cache/lock-$installer"
    flock 9
  fi
  for group in "$@"; do
    "install_$group"
  done
  echo "$cache"
}
