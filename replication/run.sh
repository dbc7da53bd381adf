#!/bin/sh
# Every run behind docs/replication.md. It resumes if interrupted. Arguments go to each sweep: --slurm, say.
set -eu
out=runs/replication
five_seeds="--seeds 0 1 2 3 4 --eval-games 500"
usual_update="--gradient-weight log-likelihood --returns full --baseline batch"

flappy-gym sweep thesis-A0 thesis-A1 thesis-A2 thesis-A3 thesis-A4 thesis-A5 thesis-A6 thesis-A7 thesis-A8 \
    thesis-A9 thesis-A10 --games 50000 $five_seeds --out $out/agents "$@"
flappy-gym sweep thesis-A6 --games 50000 --seeds 0 1 --eval-games 500 --vary course 0 1 2 3 4 --out $out/course "$@"

flappy-gym sweep thesis-A6 --games 50000 $five_seeds --out $out/update "$@" \
    --vary gradient-weight one-minus-p log-likelihood --vary returns restarted full --vary baseline per-game batch
flappy-gym sweep thesis-A6 --games 200000 $five_seeds --out $out/long "$@" \
    --vary gradient-weight log-likelihood one-minus-p --vary returns restarted --vary baseline per-game
flappy-gym sweep thesis-A6 --games 50000 $five_seeds --vary hidden 20 800 --out $out/capacity/thesis "$@"
flappy-gym sweep thesis-A6 --games 50000 $five_seeds $usual_update --vary hidden 20 --out $out/capacity/correct "$@"

flappy-gym sweep thesis-A6 --games 20000 $five_seeds $usual_update --out $out/advice "$@"
flappy-gym sweep thesis-A6 --games 20000 $five_seeds $usual_update --out $out/advice "$@" \
    --vary heuristic gap projection --vary influence 0.1 0.5 0.9 --vary decay 1 0.9998

# The report's presets get as many steps as they make in the time that ours take.
flappy-gym sweep flappy-dqn-report --seeds 0 1 2 --steps 50000 --out $out/dqn "$@"
flappy-gym sweep pixelcopter-dqn-report --seeds 0 1 2 --steps 200000 --out $out/dqn "$@"

sh replication/hee.sh "$@"

python replication/summarize_hee.py runs/hee docs/replication
python replication/summarise.py $out docs/replication
python replication/teachers.py $out/teachers.csv
cp $out/teachers.csv docs/replication/
