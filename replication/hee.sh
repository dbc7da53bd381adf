#!/bin/sh
# Hee's agent on Pong, and the same contrast on the built-in games. Run it from the repository root.
# It resumes if interrupted. Arguments go to each sweep: --slurm, say.
set -eu
out=runs/hee
common="thesis-A6 --init xavier --learning-rate 3e-3 --seeds 0 1 2 3 4"
weights="a-minus-p-unclipped a-minus-p log-likelihood"

sweep_pong() {
    flappy-gym sweep $common --plugin examples/pong.py --game PongUpDown --frame-skip 2 --win-reward 0 \
        --loss-reward 0 --preprocess "Crop(1), Subsample(2), Binarise(), Difference()" \
        --games 4000 --games-per-update 10 --n-envs 10 --out $out/PongUpDown "$@"
}

sweep_from_state() {
    flappy-gym sweep $common --observation state --returns full --baseline batch --gamma 0.9 \
        --max-episode-steps 200 --games 10000 --games-per-update 25 --n-envs 25 --eval-ticks 2000 "$@"
}

# Without advice the three weights are equal.
sweep_pong --vary gradient-weight a-minus-p "$@"
sweep_pong --heuristic steer --vary gradient-weight $weights --vary influence 0.5 --vary decay 1 "$@"
sweep_pong --heuristic steer --vary gradient-weight a-minus-p-unclipped --vary influence 0.05 0.15 0.5 \
    --vary decay 1 0.999 "$@"
sweep_pong --heuristic steer --gradient-weight a-minus-p-unclipped --influence 0.15 "$@" \
    --games 10000 --seeds 0 --out $out-long

for settings in "FlappyBird --frame-skip 4" "Pixelcopter --frame-skip 3"; do
    game="--game $settings --out $out/${settings%% *}"
    sweep_from_state $game --vary gradient-weight a-minus-p "$@"
    sweep_from_state $game --heuristic steer --vary gradient-weight $weights --vary influence 0.5 "$@"
done
