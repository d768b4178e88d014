#!/usr/bin/env bash
# Makes viewer.png from the demo. It needs tensorblame, PyTorch and chromium on the path.
set -eu
docs=$(cd "$(dirname "$0")" && pwd)
work=$(mktemp -d)
trap 'rm -r "$work"' EXIT
cd "$work"
tensorblame run -o demo -- python "$docs/../examples/train.py" || test $? -eq 1
tensorblame view demo --html demo.html
chromium --headless --no-sandbox --hide-scrollbars --window-size=1280,530 --force-device-scale-factor=1.5 \
  --virtual-time-budget=2000 --screenshot="$docs/viewer.png" demo.html
