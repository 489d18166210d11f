#!/bin/sh
# A pool's commands for Kubernetes: each worker is a pod, with its token in a secret.
# Usage: pool.sh start IMAGE GPUS | pool.sh stop | pool.sh logs
set -eu
name=$HOTLAP_WORKER_NAME

case $1 in
start)
    # Through a pipe, since every user can read a command's arguments.
    env | grep '^HOTLAP_' | kubectl create secret generic "$name" --from-env-file=/dev/stdin
    kubectl create --filename - <<EOF
apiVersion: v1
kind: Pod
metadata:
  name: $name
  labels: {app: hotlap-worker}
spec:
  restartPolicy: Never
  automountServiceAccountToken: false
  containers:
    - name: worker
      image: $2
      command: [hotlap, worker]
      envFrom: [secretRef: {name: $name}]
      # Most clusters let a pod make no sandbox, so jobs run in the pod itself.
      env: [{name: HOTLAP_ISOLATION, value: auto}]
      resources:
        limits: {nvidia.com/gpu: $3}
EOF
    ;;
stop) kubectl delete --ignore-not-found --wait=false "pod/$name" "secret/$name" ;;
logs) kubectl logs --tail=40 "$name" || kubectl get events --field-selector "involvedObject.name=$name" ;;
esac
