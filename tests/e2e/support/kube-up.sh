#!/usr/bin/env bash
# Start a throwaway Kubernetes control plane on loopback: etcd, kube-apiserver
# and, if asked, kube-controller-manager. There is no kubelet or scheduler, so
# pods stay Pending until the caller patches their status subresource.
#
#   kube-up.sh [--controllers] STATE_DIR    start, wait until ready, print the kubeconfig's path
#   kube-up.sh --hpa=PERIOD STATE_DIR       as --controllers, with the HPA's controller at that sync period
#   kube-up.sh --stop STATE_DIR             stop what an earlier call started
#   kube-up.sh --stop-apiserver STATE_DIR   stop only the API server
#   kube-up.sh --start-apiserver STATE_DIR  start it again, on the same port and data
#
# Needs etcd, kube-apiserver, openssl and curl on PATH (and kube-controller-manager
# for --controllers). Needs no root. In STATE_DIR it leaves:
#   kubeconfig   cluster-admin, by bearer token
#   url, token   the same server and token, for curl --cacert ca.crt
#   audit.log    every write that a service account has tried, as JSON lines
#   NAME.pid, NAME.log
# Authorization is RBAC; `kubectl create token SA` gives a less privileged user.
set -euo pipefail

die() { echo "kube-up: $*" >&2; exit 1; }

controllers=false action= hpa_period=
while [[ ${1:-} == --* ]]; do
  case $1 in
    --controllers) controllers=true ;;
    --hpa=*) controllers=true hpa_period=${1#*=} ;;
    --stop | --stop-apiserver | --start-apiserver) action=$1 ;;
    *) die "unknown option $1" ;;
  esac
  shift
done
[[ $# == 1 ]] || die "usage: kube-up.sh [--controllers | --hpa=PERIOD | --stop | --stop-apiserver | --start-apiserver] STATE_DIR"
mkdir -p "$1"
dir=$(cd "$1" && pwd)

# A recorded pid is ours only while its command line still names the state
# directory: pids are reused, and an unreaped zombie has an empty command line.
ours() { grep -qaF -- "$dir/" "/proc/$1/cmdline" 2>/dev/null; }

# Killed outright: the API server would wait a minute for its watches to end.
stop() {
  local name pid i
  for name in "$@"; do
    [[ -f $dir/$name.pid ]] || continue
    pid=$(<"$dir/$name.pid")
    if ours "$pid"; then kill -KILL "$pid" || true; fi
    for ((i = 0; i < 50; i++)); do ours "$pid" || break; sleep 0.1; done
    rm -f "$dir/$name.pid"
  done
}
stop_all() { stop kube-controller-manager kube-apiserver etcd; }

start() {
  "$@" </dev/null >"$dir/$1.log" 2>&1 &
  echo $! >"$dir/$1.pid"
}

# await NAME URL: up to two minutes for URL to answer 200, while NAME lives.
await() {
  local deadline=$((SECONDS + 120))
  while ((SECONDS < deadline)) && kill -0 "$(<"$dir/$1.pid")" 2>/dev/null; do
    curl -fs -m 2 -o /dev/null --cacert "$dir/ca.crt" \
      -H "Authorization: Bearer $token" "$2" && return
    sleep 0.1
  done
  tail -n 20 "$dir/$1.log" >&2
  die "$1 did not become ready; see $dir/$1.log"
}

# Cluster IPs are loopback addresses too, so dialling one cannot leave the host.
# The ServiceAccount admission plugin would refuse every pod of a namespace that
# has no default service account.
start_apiserver() {
  url=$(<"$dir/url") token=$(<"$dir/token")
  start kube-apiserver --etcd-servers "$(<"$dir/etcd-url")" \
    --bind-address 127.0.0.1 --secure-port "${url##*:}" \
    --advertise-address 127.0.0.1 --endpoint-reconciler-type none \
    --service-cluster-ip-range 127.96.0.0/16 \
    --tls-cert-file "$dir/server.crt" --tls-private-key-file "$dir/server.key" \
    --token-auth-file "$dir/tokens.csv" --authorization-mode RBAC \
    --service-account-issuer "$url" --service-account-key-file "$dir/sa.key" \
    --service-account-signing-key-file "$dir/sa.key" \
    --audit-policy-file "$dir/audit-policy.yaml" --audit-log-path "$dir/audit.log" \
    --disable-admission-plugins ServiceAccount
  await kube-apiserver "$url/readyz"
  await kube-apiserver "$url/api/v1/namespaces/default"
}

umask 077
unset http_proxy https_proxy all_proxy HTTP_PROXY HTTPS_PROXY ALL_PROXY
case $action in
  --stop) stop_all; exit ;;
  --stop-apiserver) stop kube-apiserver; exit ;;
  --start-apiserver) start_apiserver; exit ;;
esac

[[ ! -e $dir/etcd-data ]] || die "$dir has been used before; give a fresh directory"
needed=(etcd kube-apiserver openssl curl)
if $controllers; then needed+=(kube-controller-manager); fi
for program in "${needed[@]}"; do
  command -v "$program" >/dev/null || die "$program is not on PATH"
done
trap stop_all EXIT # cleared once everything is ready

# Ports come from below the ephemeral range and are checked against the kernel's
# socket table, so finding one connects to nothing.
ports=()
for ((i = 0; i < 200 && ${#ports[@]} < 3; i++)); do
  port=$((20000 + RANDOM % 12000))
  [[ " ${ports[*]} " != *" $port "* ]] || continue
  grep -qs "$(printf ':%04X ' "$port")" /proc/net/tcp /proc/net/tcp6 || ports+=("$port")
done
[[ ${#ports[@]} == 3 ]] || die "found no free ports"
etcd_url=http://127.0.0.1:${ports[0]}
peer_url=http://127.0.0.1:${ports[1]}
url=https://127.0.0.1:${ports[2]}

# A CA and a separate serving certificate: rustls refuses a CA used as a leaf.
new_cert() {
  local name=$1; shift
  openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 30 \
    -subj "/CN=kube-up-$name" -keyout "$dir/$name.key" -out "$dir/$name.crt" "$@" \
    2>>"$dir/openssl.log" || die "openssl failed; see $dir/openssl.log"
}
new_cert ca -addext keyUsage=critical,keyCertSign
new_cert server -CA "$dir/ca.crt" -CAkey "$dir/ca.key" \
  -addext basicConstraints=critical,CA:FALSE -addext extendedKeyUsage=serverAuth \
  -addext subjectAltName=IP:127.0.0.1,DNS:localhost
openssl ecparam -name prime256v1 -genkey -noout -out "$dir/sa.key"

token=$(openssl rand -hex 16)
echo "$token" >"$dir/token"
echo "$url" >"$dir/url"
echo "$etcd_url" >"$dir/etcd-url"
echo "$token,admin,admin,system:masters" >"$dir/tokens.csv"
cat >"$dir/kubeconfig" <<YAML
apiVersion: v1
kind: Config
current-context: local
clusters:
- name: local
  cluster:
    server: $url
    certificate-authority-data: $(openssl base64 -A -in "$dir/ca.crt")
users:
- name: admin
  user:
    token: "$token"
contexts:
- name: local
  context:
    cluster: local
    user: admin
YAML
cat >"$dir/audit-policy.yaml" <<YAML
apiVersion: audit.k8s.io/v1
kind: Policy
omitStages: [RequestReceived]
rules:
- level: Request
  userGroups: [system:serviceaccounts]
  verbs: [create, update, patch, delete, deletecollection]
YAML

start etcd --unsafe-no-fsync --name local --data-dir "$dir/etcd-data" \
  --listen-client-urls "$etcd_url" --advertise-client-urls "$etcd_url" \
  --listen-peer-urls "$peer_url" --initial-advertise-peer-urls "$peer_url" \
  --initial-cluster "local=$peer_url"
await etcd "$etcd_url/health"

start_apiserver

if $controllers; then
  start kube-controller-manager --kubeconfig "$dir/kubeconfig" \
    --secure-port 0 --leader-elect=false \
    --controllers deployment-controller,replicaset-controller,statefulset-controller,serviceaccount-controller \
    ${hpa_period:+--controllers horizontal-pod-autoscaler-controller --horizontal-pod-autoscaler-sync-period "$hpa_period"}
  await kube-controller-manager "$url/api/v1/namespaces/default/serviceaccounts/default"
fi

trap - EXIT
echo "$dir/kubeconfig"
