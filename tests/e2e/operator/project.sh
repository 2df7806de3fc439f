# shellcheck shell=bash disable=SC2154 # install.sh and images.sh set the variables.
# Scaffolds an operator with kubebuilder, and builds what its suite and Chainsaw's would otherwise download.

operator=$cache/e2e/operator
# The name that the scaffolded suite gives the image.
operator_image=example.com/cache-operator:v0.0.1

scaffold_operator() (
  export CGO_ENABLED=0 LOCALBIN=$operator/bin PATH=$bin:$PATH
  rm -rf "$operator/project"
  mkdir -p "$operator/project"
  cd "$operator/project" || exit
  {
    kubebuilder init --domain example.com --repo example.com/cache-operator --project-name cache-operator &&
      kubebuilder create api --plugins deploy-image/v1-alpha --group cache --version v1alpha1 --kind Memcached \
        --image registry.test/cache:dev --image-container-command /bin/sleep,2147483647 --image-container-port 11211 \
        --run-as-user 1001 --make=false --manifests=false &&
      make build-installer IMG="$operator_image" &&
      go build -ldflags='-s -w' -o manager ./cmd &&
      go vet ./... && go test -tags=e2e -c -o /dev/null ./test/e2e
  } >"$log" 2>&1 || give_up "the operator could not be scaffolded and built (see $log)."

  # The two changes that a lab with no network forces: the image has no base to pull, and curl's image is loaded, not pulled.
  printf '%s\n' 'FROM scratch' 'COPY manager /manager' 'USER 65532:65532' 'ENTRYPOINT ["/manager"]' >Dockerfile
  printf '%s\n' '*' '!manager' >.dockerignore
  sed --in-place 's|"image": "curlimages/curl:latest",|& "imagePullPolicy": "IfNotPresent",|' test/e2e/e2e_test.go
)

pack_operator_images() {
  new_root
  add_shell
  pack "$images/operator/cache.tar" registry.test/cache:dev
  ln -s busybox "$root/bin/seq"
  add "$node_root/usr/bin/curl" usr/bin/curl
  add_libraries "$root/usr/bin/curl"
  pack "$images/operator/curl.tar" docker.io/curlimages/curl:latest
}

install_operator() {
  go_build "$tests/e2e/operator/kubebuilder" "$bin/kubebuilder" sigs.k8s.io/kubebuilder/v4
  unless_current "$operator/project" "$tests"/e2e/operator/{project.sh,kubebuilder} -- scaffold_operator
  unless_current "$images/operator" "$tests"/e2e/{images.sh,operator/project.sh} -- pack_operator_images
  # A lab has a home of its own, and so must be told where the modules and the compiled packages are.
  printf 'export %s=%q\n' GOMODCACHE "$("$bin/go" env GOMODCACHE)" GOCACHE "$("$bin/go" env GOCACHE)" LOCALBIN "$operator/bin" \
    OPERATOR_IMAGE "$operator_image" >"$operator/environment"
}

install_chainsaw() {
  # Chainsaw 0.2.12 implements an internal interface of Go's testing package, which Go 1.26 has changed.
  local go=$cache/conda/go-1.24
  [[ -x $go/bin/go ]] || conda_install "$go" go-nocgo=1.24
  mkdir -p "$operator/bin"
  bin=$go/bin go_build "$tests/e2e/operator/chainsaw" "$operator/bin/chainsaw" github.com/kyverno/chainsaw
}
