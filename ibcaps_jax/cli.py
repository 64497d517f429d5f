"""The arguments of the `ibcaps` command."""

import argparse
import os
import sys
from collections.abc import Callable
from pathlib import Path

import ibcaps_jax
from ibcaps_jax import commands
from ibcaps_jax.errors import UserError, describe_failure

OVERRIDE_HINT = "Change a setting with --config.KEY=VALUE, such as --config.{}."


def main(argv: list[str] | None = None) -> None:
    parser = _build_parser()
    arguments, extra = parser.parse_known_args(argv)
    try:
        if arguments.takes_overrides:
            arguments.overrides = _parse_overrides(extra)
        elif extra:
            parser.error(f"unrecognized arguments: {' '.join(extra)}")
        from ibcaps_jax import runtime

        runtime.keep_freed_memory()
        for file in arguments.imports:
            _import_file(file)
        arguments.command(arguments)
    except BrokenPipeError:  # as under `| head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except (UserError, OSError) as error:
        sys.exit(f"ibcaps: {error}")
    except KeyboardInterrupt:
        sys.exit(130)


def _build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="ibcaps", description=ibcaps_jax.__doc__)
    subparsers = parser.add_subparsers(required=True, metavar="COMMAND")

    def add_command(
        function: Callable[[argparse.Namespace], None], override: str | None = None
    ) -> Callable[..., argparse.Action]:
        """Returns its `add_argument`. With an example `override`, it takes --config.KEY=VALUE."""
        subparser = subparsers.add_parser(
            function.__name__.removeprefix("run_"),
            help=function.__doc__,
            description=function.__doc__,
            epilog=override and OVERRIDE_HINT.format(override),
            allow_abbrev=False,
        )
        subparser.set_defaults(command=function, imports=[], takes_overrides=bool(override))
        subparser.add_argument(
            "--import",
            action="append",
            dest="imports",
            type=_parse_path,
            metavar="FILE",
            help="a Python file that defines your own components",
        )
        return subparser.add_argument

    add = add_command(commands.run_train, "train.epochs=5")
    add("--config", required=True, metavar="FILE[:RECIPE]", help="such as configs/svhn.py:authors")
    add("--workdir", type=_parse_path, help="the default is runs/NAME-HASH")
    add("--dry-run", action="store_true", help="list the runs, with an estimate of their time")
    add("--distributed", action="store_true", help="train on several hosts; run it on each")
    add("--coordinator", metavar="HOST:PORT", help="the first host, if JAX detects no cluster")
    add("--num-processes", type=int, metavar="N", help="with --coordinator")
    add("--process-id", type=int, metavar="I", help="with --coordinator: from 0 to N - 1")

    add = add_command(commands.run_evaluate, "eval.protocols=pixel,authors")
    add("run", type=_parse_path)
    add("--data", help="a directory, a table, an .npz file, tfds:NAME or a dataset's name")
    add("--output", type=_parse_path, metavar="DIR", help="also write results.json and report.html")

    add = add_command(commands.run_predict, "data.bit_depth=12")
    add("run", type=_parse_path)
    add("images", nargs="+", type=_parse_path, metavar="FILE_OR_DIR")

    add = add_command(commands.run_export)
    add("run", type=_parse_path)
    add("file", type=_parse_path)

    add = add_command(commands.run_report)
    add("runs", nargs="+", type=_parse_path, metavar="RUN_OR_STUDY")
    add("--output", type=_parse_path, default="report", metavar="DIR", help="by default report/")

    add = add_command(commands.run_bench, "train.batch_size=32")
    add("--json", type=_parse_path, metavar="FILE", help="also write the rows to this file")
    add("--models", help="the default is ibcapsnet,capsnet,lenet")
    add("--shapes", help="the default is 28x28x1,32x32x3")
    add("--classes", type=int, help="the default is 10")
    add("--rounds", type=int, help="timings of each model; the default is 5")
    return parser


def _parse_path(text: str) -> Path:
    from ibcaps_jax.files import parse_path

    try:
        return parse_path(text)
    except UserError as error:  # argparse would replace a ValueError's message.
        raise argparse.ArgumentTypeError(error) from error


def _import_file(file: Path) -> None:
    from ibcaps_jax.config.files import run_file

    try:
        run_file(file)
    except Exception as error:
        raise UserError(f"Importing {file} failed: {describe_failure(error, file)}") from error


def _parse_overrides(arguments: list[str]) -> dict[str, str]:
    overrides, remaining = {}, iter(arguments)
    for argument in remaining:
        key, equals, value = argument.partition("=")
        if not key.startswith("--config."):
            raise UserError(f"Unexpected argument {argument!r}. {OVERRIDE_HINT.format('seed=1')}")
        if not equals and (value := next(remaining, "--")).startswith("--"):
            raise UserError(f"{key} needs a value, as in {key}=VALUE.")
        overrides[key.removeprefix("--config.")] = value
    return overrides
