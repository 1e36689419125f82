#!/usr/bin/env bash
# test.py in several processes a machine. The arguments and variables are those of mmdet's script.
set -eu

if [ $# -lt 3 ]; then
    echo "usage: $0 CONFIG MODEL PROCESSES [options of test.py]" >&2
    exit 2
fi
exec "${PYTHON:-python}" -m torch.distributed.run \
    --nnodes "${NNODES:-1}" --node-rank "${NODE_RANK:-0}" --nproc-per-node "$3" \
    --master-addr "${MASTER_ADDR:-127.0.0.1}" --master-port "${PORT:-29500}" \
    "$(dirname "$0")/test.py" "$1" "$2" "${@:4}" --launcher pytorch
