# Points this shell at `make emulator`, and at the Makefile's tools and build. Source it from the checkout's root.
unset AWS_PROFILE AWS_SESSION_TOKEN
set -a
. ./infra/local.env
CARGO_TARGET_DIR=${CARGO_TARGET_DIR:-$HOME/.cache/landfall/target}
PATH=$HOME/.cache/landfall/venv/bin:$PATH
set +a
