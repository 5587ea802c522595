# shellcheck shell=bash
# The lab's images, made from Debian's and conda-forge's packages. Sourced by `lab`.

# The name that the built-in scenarios' Dockerfiles start from. Only the lab's private engine sees this copy.
BASE_IMAGE=python:3.13-slim

extract_debian() { # SUITE PACKAGES FOLDER
  rm -rf "$3"
  mmdebstrap --quiet --variant=extract "--include=$2" "$1" "$3"
}

folder_to_image() { # FOLDER TAG [DOCKERFILE_LINE...]
  local line changes=(--change 'ENV PATH=/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin')
  for line in "${@:3}"; do changes+=(--change "$line"); done
  tar --create --directory "$1" . | docker import "${changes[@]}" - "$2" >/dev/null
  rm -rf "$1"
}

# conda-forge's Go programs link nothing, but are position-independent and so need the loader.
add_go_program() { # NAME FOLDER
  install -D "$work/programs/bin/$1" "$2/usr/local/bin/$1"
  install -D /lib64/ld-linux-x86-64.so.2 "$2/lib64/ld-linux-x86-64.so.2"
}

build_system_image() { # TAG, as kubeadm expects it
  local root=$work/image name
  name=$(basename "${1%:*}")
  case $name in
    kube-proxy)
      extract_debian bookworm iptables "$root"
      install -D "$work/programs/bin/kube-proxy" "$root/usr/local/bin/kube-proxy"
      for name in {iptables,ip6tables}{,-restore,-save}; do
        ln -s /usr/sbin/xtables-nft-multi "$root/usr/local/bin/$name"
      done
      folder_to_image "$root" "$1"
      ;;
    etcd)
      extract_debian trixie etcd-server "$root"
      ln -s usr/lib usr/lib64 "$root"
      install "$work/node/bin/busybox" "$root"
      install -D "$LAB_SOURCE/start-etcd" "$root/usr/local/bin/etcd"
      folder_to_image "$root" "$1"
      ;;
    coredns)
      add_go_program coredns "$root"
      install "$work/node/bin/busybox" "$LAB_SOURCE/Corefile" "$root"
      # The shell drops kubeadm's arguments, whose Corefile is too new for this CoreDNS.
      folder_to_image "$root" "$1" 'ENTRYPOINT ["/busybox", "sh", "-c", "exec coredns -conf /Corefile"]'
      ;;
    pause)
      install -D "$work/node/bin/busybox" "$root/busybox"
      folder_to_image "$root" "$1" 'USER 65535' 'ENTRYPOINT ["/busybox", "sleep", "inf"]'
      ;;
    *)
      add_go_program "$name" "$root"
      folder_to_image "$root" "$1"
      ;;
  esac
}

build_node_image() {
  local node=$work/node tag tags units
  "$PYTHON" -m pytest_opregress.programs.conda_install "$work/programs" \
    "kubernetes-server==$KUBERNETES" "kubernetes-client==$KUBERNETES" coredns
  mmdebstrap --quiet --variant=minbase \
    --include=busybox-static,conntrack,containerd,containernetworking-plugins,iproute2,iptables,procps,runc,systemd,systemd-sysv \
    bookworm "$node"
  readarray -t tags < <("$work/programs/bin/kubeadm" config images list "--kubernetes-version=v$KUBERNETES")
  for tag in "${tags[@]}"; do
    build_system_image "$tag"
    if [[ $tag == */pause:* ]]; then local pause=$tag; fi
  done

  # A privileged container sees the host's devices, so no stock unit but the journal may start.
  units=$node/lib/systemd/system
  rm -rf "$node"/etc/systemd/system/*.wants "$units"/{local-fs,multi-user,sysinit}.target.wants/*
  ln -s ../systemd-journald.service "$units/sysinit.target.wants/"
  cp -r "$LAB_SOURCE/node/." "$node"
  chroot "$node" systemctl --quiet enable containerd.service kubelet.service
  install "$work"/programs/bin/kube{adm,ctl,let} "$node/usr/local/bin"
  sed -i "s|PAUSE_IMAGE|$pause|" "$node/etc/containerd/config.toml"
  mkdir -p "$node/etc/kubernetes/manifests" "$node/etc/cni/net.d"
  echo -n "v$KUBERNETES" >"$node/kind/version"
  folder_to_image "$node" opregress-lab/empty-node

  docker rm --force preload &>/dev/null || true
  docker save "${tags[@]}" |
    docker run --interactive --privileged --network=none --name=preload opregress-lab/empty-node preload-images >/dev/null
  docker commit --change 'ENV container=docker' --change 'CMD []' \
    --change 'ENTRYPOINT ["/usr/local/bin/prepare-node", "/sbin/init"]' preload "$LAB_NODE_IMAGE" >/dev/null
  docker rm preload >/dev/null
}

build_base_image() {
  local root=$work/base
  extract_debian bookworm busybox-static,python3,python3-yaml "$root"
  mkdir -p "$root/usr/local/bin" "$root/tmp"
  chmod 1777 "$root/tmp"
  ln -s /usr/bin/python3 "$root/usr/local/bin/python"
  chroot "$root" /bin/busybox --install -s /bin
  rm -rf "$root/usr/share" "$root/var"
  folder_to_image "$root" "$BASE_IMAGE"
}

has_image() { docker image inspect "$1" &>/dev/null; }

build_missing_images() {
  local work=$LAB_DIR/work
  rm -rf "$work"
  mkdir "$work"
  has_image "$LAB_NODE_IMAGE" || { echo "lab: building $LAB_NODE_IMAGE" && build_node_image; }
  has_image "$BASE_IMAGE" || { echo "lab: building a local $BASE_IMAGE" && build_base_image; }
  rm -rf "$work"
}
