"""The `tomutils` command."""

import argparse
import sys
from collections.abc import Sequence
from pathlib import Path

from tomutils import __version__
from tomutils.commands import runner, verify
from tomutils.commands.parameters import help_text
from tomutils.errors import TomutilsError
from tomutils.settings.kinds import SIZES
from tomutils.storage import files


def main(argv: Sequence[str] | None = None) -> int:
    args = _parser().parse_args(argv)
    try:
        args.action(args)
    except TomutilsError as error:
        print(f"tomutils: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print("tomutils: interrupted. Run the same command to resume.", file=sys.stderr)
        return 130
    return 0


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="tomutils")
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(dest="command", required=True)

    run = commands.add_parser(
        "run", help="run notebooks through papermill", allow_abbrev=False, add_help=False
    )
    run.set_defaults(action=lambda args: _help(run, args) if args.help else _run(args))
    run.add_argument(
        "-h", "--help", action="store_true", help="show this, and each NOTEBOOK's parameters"
    )
    _add_run_arguments(run, "runs/<size>")

    sweep = commands.add_parser(
        "sweep", help="run a grid of notebooks, models and seeds on Dask", allow_abbrev=False
    )
    sweep.set_defaults(action=_sweep)
    _add_run_arguments(sweep, "runs/sweep")
    sweep.add_argument("--models", nargs="+", metavar="M", help="default: the size's model")
    sweep.add_argument("--seeds", nargs="+", metavar="N", help="default: 0")
    where = sweep.add_mutually_exclusive_group()
    where.add_argument("--workers", type=int, metavar="N", help="on this machine (default: 1)")
    where.add_argument("--scheduler", metavar="ADDRESS", help="such as tcp://HOST:8786")

    redraw = commands.add_parser(
        "redraw", help="draw a run's figures from its saved numbers", allow_abbrev=False
    )
    redraw.set_defaults(action=_redraw)
    redraw.add_argument("run", metavar="RUN", help="the folder of a run")
    redraw.add_argument(
        "figures", nargs="*", metavar="FIGURE", help="such as games.fig_scaling (default: all)"
    )
    redraw.add_argument("--over", metavar="RUN", help="a second run, to overlay")
    redraw.add_argument("--out", metavar="DIR", default="runs/redrawn", help="default: %(default)s")

    check = commands.add_parser(
        "verify", help="measure stored items again, and compare", allow_abbrev=False
    )
    check.set_defaults(action=_verify)
    check.add_argument("notebooks", nargs="*", metavar="NOTEBOOK", help="default: all")
    amount = check.add_mutually_exclusive_group()
    amount.add_argument("--items", type=int, default=20, metavar="N", help="a paper (default: 20)")
    amount.add_argument("--all", action="store_true", help="every item, tuning and all")
    check.add_argument("--small", action="store_true", help="only models of under 200M weights")
    check.add_argument("--seed", type=int, metavar="N", help="to draw the same sample again")

    copy = commands.add_parser("copy", help="copy the notebooks out, to edit them")
    copy.set_defaults(action=lambda args: runner.copy_to(Path(args.folder).expanduser()))
    copy.add_argument("folder", metavar="DIR")
    return parser


def _add_run_arguments(parser: argparse.ArgumentParser, out: str) -> None:
    parser.add_argument(
        "notebooks", nargs="*", metavar="NOTEBOOK", help="a number, name or path (default: all)"
    )
    parser.add_argument("--size", metavar="S", help=f"{', '.join(SIZES)} (default: quick)")
    parser.add_argument("--out", metavar="DIR", help=f"where results go (default: {out})")
    parser.add_argument(
        "-p",
        dest="parameters",
        nargs=2,
        action="append",
        metavar=("NAME", "VALUE"),
        help="set a parameter in each notebook that has it",
    )


def _values(args: argparse.Namespace) -> dict[str, str]:
    flags = {"size": args.size, "out_dir": args.out}
    return dict(args.parameters or []) | {n: v for n, v in flags.items() if v is not None}


def _help(parser: argparse.ArgumentParser, args: argparse.Namespace) -> None:
    notebooks = runner.find(args.notebooks) if args.notebooks else []
    print(parser.format_help().rstrip(), *map(help_text, notebooks), sep="\n\n")
    parser.exit()


def _run(args: argparse.Namespace) -> None:
    runner.run(runner.find(args.notebooks), _values(args))


def _verify(args: argparse.Namespace) -> None:
    verify.run(runner.find(args.notebooks), None if args.all else args.items, args.small, args.seed)


def _sweep(args: argparse.Namespace) -> None:
    from tomutils.commands import sweep  # it imports torch, which `run` leaves to the kernel

    notebooks = runner.find(args.notebooks)
    sweep.run(notebooks, _values(args), args.models, args.seeds, args.workers, args.scheduler)


def _redraw(args: argparse.Namespace) -> None:
    from tomutils.redraw import figure_ids, redraw
    from tomutils.report.display import png_of

    out, names = Path(args.out).expanduser(), args.figures or figure_ids(args.run)
    if args.over and not args.figures:
        shared = figure_ids(args.over)
        names = [name for name in names if name in shared]
    if not names:
        raise TomutilsError("The runs have no figure in common." if args.over else "No figures.")
    problems = []
    for name in names:
        try:
            png = png_of(redraw(name, args.run, args.over))
        except TomutilsError as error:
            problems.append(str(error))
        else:
            files.write_together({out / f"{name}.png": png}, "--out")
    print(f"Drew {len(names) - len(problems)} of {len(names)} figures in {out}.")
    if problems:
        raise TomutilsError("\n".join(problems))
