"""The `tomutils` command. Each action imports only what it needs, so that it starts at once."""

import argparse
import sys
from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

from tomutils import __version__
from tomutils.errors import TomutilsError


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
    _add_run_arguments(run, "runs/<size>", ", or an exhibit such as games.fig_scaling")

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
    redraw.add_argument(
        "--format",
        metavar="F",
        default="png",
        help="png, pdf or svg for figures, and tex for tables; join several with commas",
    )
    redraw.add_argument(
        "--width", type=float, metavar="INCHES", help="default: 3.25 for pdf and svg, a column"
    )
    redraw.add_argument("--model", metavar="M", help="draw this subject alone")
    redraw.add_argument("--no-title", dest="title", action="store_false", help="for a caption")

    compare = commands.add_parser("compare", help="lay runs over each other", allow_abbrev=False)
    compare.set_defaults(action=_compare)
    compare.add_argument("runs", nargs="+", metavar="RUN", help="two to six; the first is the base")
    compare.add_argument(
        "--out", metavar="DIR", default="runs/compared", help="default: %(default)s"
    )

    verify = commands.add_parser(
        "verify", help="measure stored items again, and compare", allow_abbrev=False
    )
    verify.set_defaults(action=_verify)
    verify.add_argument("notebooks", nargs="*", metavar="NOTEBOOK", help="default: all")
    amount = verify.add_mutually_exclusive_group()
    amount.add_argument("--items", type=int, default=20, metavar="N", help="a paper (default: 20)")
    amount.add_argument("--all", action="store_true", help="every item, tuning and all")
    verify.add_argument("--small", action="store_true", help="only models of under 200M weights")
    verify.add_argument("--seed", type=int, metavar="N", help="to draw the same sample again")
    verify.add_argument("--device", default="cpu", help="such as cuda (default: cpu)")

    copy = commands.add_parser("copy", help="copy the notebooks out, to edit them")
    copy.set_defaults(action=_copy)
    copy.add_argument("folder", metavar="DIR")
    copy.add_argument("--no-solutions", action="store_true", help="for a class")
    return parser


def _add_run_arguments(
    parser: argparse.ArgumentParser, default_out: str, more_help: str = ""
) -> None:
    parser.add_argument(
        "notebooks",
        nargs="*",
        metavar="NOTEBOOK",
        help=f"a number, name or path{more_help} (default: all)",
    )
    parser.add_argument("--size", metavar="S", help="cpu, gpu or paper measures at that size")
    parser.add_argument("--out", metavar="DIR", help=f"where results go (default: {default_out})")
    parser.add_argument(
        "-p",
        dest="parameters",
        nargs=2,
        action="append",
        metavar=("NAME", "VALUE"),
        help="set a parameter in each notebook that has it",
    )


def _parameter_values(args: argparse.Namespace) -> dict[str, str]:
    flags = {"size": args.size, "out_dir": args.out}
    return dict(args.parameters or []) | {n: v for n, v in flags.items() if v is not None}


def _help(parser: argparse.ArgumentParser, args: argparse.Namespace) -> None:
    parts = [parser.format_help().rstrip()]
    if args.notebooks:
        from tomutils.commands import exhibits, parameters

        with TemporaryDirectory() as folder:
            parts += map(parameters.help_text, exhibits.find(args.notebooks, Path(folder)))
    print(*parts, sep="\n\n")
    parser.exit()


def _run(args: argparse.Namespace) -> None:
    from tomutils.commands import exhibits, runner

    with TemporaryDirectory() as folder:
        runner.run(exhibits.find(args.notebooks, Path(folder)), _parameter_values(args))


def _copy(args: argparse.Namespace) -> None:
    from tomutils.commands import runner

    runner.copy_to(Path(args.folder).expanduser(), solutions=not args.no_solutions)


def _verify(args: argparse.Namespace) -> None:
    from tomutils.commands import runner, verify

    n = None if args.all else args.items
    verify.run(runner.find(args.notebooks), n, args.small, args.seed, args.device)


def _sweep(args: argparse.Namespace) -> None:
    from tomutils.commands import runner, sweep

    notebooks = runner.find(args.notebooks)
    sweep.run(
        notebooks, _parameter_values(args), args.models, args.seeds, args.workers, args.scheduler
    )


def _redraw(args: argparse.Namespace) -> None:
    from tomutils import export

    out = Path(args.out).expanduser()
    export.write(
        args.run, args.figures, args.over, out, args.format, args.width, args.title, args.model
    )


def _compare(args: argparse.Namespace) -> None:
    from tabulate import tabulate

    from tomutils.compare import compare

    comparison = compare(args.runs, out := Path(args.out).expanduser())
    for name, table in (("Settings", comparison.settings), ("Verdicts", comparison.verdicts)):
        shown = tabulate(table.to_numpy(), list(table), disable_numparse=True)
        print(f"{name} that differ:\n{shown}\n" if len(table) else f"No {name.lower()} differ.")
    print(
        f"Compared {len(comparison.exhibits) - len(comparison.problems)} exhibits in {out}. "
        f"The verdicts differ on {len(comparison.verdicts)}, "
        f"and {comparison.differences.id.nunique()} have paired differences."
    )
    if comparison.problems:
        raise TomutilsError("\n".join(comparison.problems))
