"""Pictures and animations of the grid."""

import io
from collections.abc import Sequence

from matplotlib.font_manager import findfont
from PIL import Image, ImageDraw, ImageFont

from tomutils.rote.episodes import Episode
from tomutils.rote.trajectories import Step
from tomutils.rote.world import World

WALL, FLOOR, LINE, AGENT = "#555555", "#FFFFFF", "#DDDDDD", "#D55E00"
COLUMN, MOST_LINES = 235, 12  # for a program: its width in pixels, and the lines shown


def picture(steps: Sequence[Step], cell: int, path: bool = True) -> Image.Image:
    """The last step's world, with numbered blocks, the agent as a ring, and its `path` so far."""
    worlds = [World.seen_in(step["observation"]) for step in steps]
    world, (right, bottom) = worlds[-1], max(worlds[-1].walls)
    image = Image.new("RGB", ((right + 1) * cell, (bottom + 1) * cell), FLOOR)
    draw, font = ImageDraw.Draw(image), ImageFont.load_default(cell // 2)

    def box(at: tuple[int, int], margin: float) -> list[float]:
        return [(v + side) * cell for side in (margin, 1 - margin) for v in at]

    def middle(at: tuple[int, int]) -> tuple[float, float]:
        return (at[0] + 0.5) * cell, (at[1] + 0.5) * cell

    for at in ((x, y) for x in range(right + 1) for y in range(bottom + 1)):
        draw.rectangle(box(at, 0), WALL if at in world.walls else FLOOR, LINE)
    if path:
        draw.line([middle(w.agent) for w in worlds], "#EEBF99", cell // 5, "curve")
    for i, (at, colour) in enumerate(zip(world.blocks, world.colours, strict=True)):
        draw.rectangle(box(at, 0.24), colour, WALL)
        draw.text(middle(at), str(i), "white" if colour[1] < 128 else "black", font, "mm")
    draw.ellipse(box(world.agent, 0.04), None, AGENT, cell // (5 if world.carried >= 0 else 8))
    return image


def animation(episodes: Sequence[Episode]) -> bytes:
    """A GIF of the episodes' first 30 steps, side by side under the names of their tasks."""
    cell, columns, frames = 20, 5, []
    font = ImageFont.load_default(0.7 * cell)
    for steps in range(1, 31):
        tiles = [picture(episode.steps[:steps], cell) for episode in episodes]
        width, height = tiles[0].width + cell // 2, tiles[0].height + 3 * cell // 2
        frame = Image.new("RGB", (width * columns, height * -(-len(tiles) // columns)), FLOOR)
        for i, (episode, tile) in enumerate(zip(episodes, tiles, strict=True)):
            x, y = i % columns * width, i // columns * height
            ImageDraw.Draw(frame).text((x, y + cell // 4), episode.task, "black", font)
            frame.paste(tile, (x, y + 5 * cell // 4))
        frames.append(frame)
    return encoded(frames[0], "GIF", save_all=True, append_images=frames[1:], duration=300, loop=0)


def inference(
    steps: Sequence[Step], sources: Sequence[str], shares: Sequence[Sequence[float]]
) -> bytes:
    """A GIF of an episode, beside the posterior `shares[steps seen][program]` of some programs."""
    font = ImageFont.truetype(findfont("DejaVu Sans Mono"), 12)
    texts = [source.splitlines() for source in sources]
    texts = [
        listing if len(listing) <= MOST_LINES else [*listing[: MOST_LINES - 1], "..."]
        for listing in texts
    ]
    frames = []
    for seen, posterior in enumerate(shares[: len(steps)]):
        room = picture(steps[: seen + 1], cell=32)
        height = max(room.height, 40 + 15 * MOST_LINES) + 30
        frame = Image.new("RGB", (room.width + 20 + COLUMN * len(texts), height), FLOOR)
        frame.paste(room, (0, 24))
        draw = ImageDraw.Draw(frame)
        draw.text((0, 4), f"Actions seen: {seen}", "black", font)
        for i, (lines, share) in enumerate(zip(texts, posterior, strict=True)):
            x, width = room.width + 20 + COLUMN * i, COLUMN - 20
            draw.text((x, 4), f"Posterior {share:.2f}", "black", font)
            draw.rectangle((x, 24, x + width, 40), LINE)
            draw.rectangle((x, 24, x + width * share, 40), AGENT)
            for row, line in enumerate(lines):
                shown = line if len(line) <= 30 else f"{line[:27]}..."
                draw.text((x, 50 + 15 * row), shown, "black", font)
        frames.append(frame)
    return encoded(frames[0], "GIF", save_all=True, append_images=frames[1:], duration=600, loop=0)


def encoded(image: Image.Image, form: str = "PNG", **options: object) -> bytes:
    data = io.BytesIO()
    image.save(data, form, **options)
    return data.getvalue()
