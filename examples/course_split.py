"""A train and test split of courses, as in Procgen (Cobbe et al., 2020).

Usage: python examples/course_split.py [STEPS]
"""

import sys

import flappy_agents

steps = int(sys.argv[1]) if len(sys.argv) > 1 else 1_000_000
MAX_TICKS = 1000  # for training too, so that the agent has seen all that it is tested on

for course_count in (2, 200):
    training_courses = range(course_count)
    preset = flappy_agents.PRESETS["flappy-ppo"]
    config = preset.replace(
        course=training_courses,
        steps=steps,
        decay_steps=steps,
        max_episode_steps=MAX_TICKS // preset.frame_skip,
        eval_games=0,
    )
    run_directory = f"runs/courses-{course_count}"
    flappy_agents.train(config, run_directory, resume=True)

    seen = flappy_agents.evaluate(run_directory, max_ticks=MAX_TICKS, course=training_courses)
    unseen = flappy_agents.evaluate(run_directory, max_ticks=MAX_TICKS)  # leaves out the training courses
    print(
        f"{course_count} training courses: "
        f"score {seen.scores.mean():.1f} on courses {seen.courses[0]} to {seen.courses[-1]}, "
        f"{unseen.scores.mean():.1f} on courses {unseen.courses[0]} to {unseen.courses[-1]}"
    )
