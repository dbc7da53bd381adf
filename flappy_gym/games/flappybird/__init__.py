"""FlappyBird."""

from flappy_gym.games.flappybird import dynamics, scene
from flappy_gym.games.flappybird.dynamics import FLAP_SPEED, GROUND_ROW, HEIGHT, MAX_FALL_SPEED, MAX_GAP, WIDTH
from flappy_gym.games.spec import THEMES, TICKS_PER_SECOND, GameOption, GameProperties, GameSpec, Palette

# Birds and pipes have much more red than blue, in our sprites and in PLE's. The listed colors are the exceptions:
# white, then PLE's outlines, eyes and blue bird; and the lights of PLE's city.
PALETTE = Palette(
    foreground=(0xFFFFFF, 0x504361, 0x533846, 0x543847, 0xD7E6CC, 0xFAFAFA, 0x40A4D2, 0x4BC1F8, 0x54D1FF),
    background=(0xFCB800,),
    min_red_minus_blue=32,
)


def configure(width: int, height: int, fps: int) -> GameProperties:
    return GameProperties(
        # The bounds hold for every gap, so that an agent trained at one gap loads at another.
        state_low=(-15, FLAP_SPEED, 0, 0, 0, 0, 0, 0),
        state_high=(400, MAX_FALL_SPEED, 309, 242, GROUND_ROW, 453, 242, GROUND_ROW),
        ticks_per_second=fps,
        screen_shape=(height, width),
        load_sprites=scene.draw_sprites,
        pipelines={
            "dqn": "Subsample(4), Grayscale(), Stack(4)",
            "difference": "Crop(bottom=400), Subsample(4), Binarise(), Difference()",
        },
    )


GAME = GameSpec(
    name="FlappyBird",
    record=dynamics.RECORD,
    reset=dynamics.reset,
    tick=dynamics.tick,
    observe=dynamics.observe,
    state_names=(
        "player_y",
        "player_vel",
        "next_pipe_dist_to_player",
        "next_pipe_top_y",
        "next_pipe_bottom_y",
        "next_next_pipe_dist_to_player",
        "next_next_pipe_top_y",
        "next_next_pipe_bottom_y",
    ),
    configure=configure,
    options={
        "pipe_gap": GameOption(100, 1, MAX_GAP, assignable=True),
        "width": GameOption(WIDTH, WIDTH, WIDTH),
        "height": GameOption(HEIGHT, HEIGHT, HEIGHT),
        "fps": GameOption(TICKS_PER_SECOND, TICKS_PER_SECOND, TICKS_PER_SECOND),
    },
    build_draw_list=scene.build_draw_list,
    themes=THEMES,
    palette=PALETTE,
    heuristic_action=dynamics.heuristic_action,
    hash_state=dynamics.hash_state,
    validate_records=dynamics.validate_records,
)
