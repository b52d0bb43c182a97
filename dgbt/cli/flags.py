"""Generates a command's flags from the option definitions.

The definitions need pydantic, which is slow to import, so they are loaded only when a command runs or prints its help.
"""

from collections.abc import Collection
from functools import cached_property
from itertools import groupby, zip_longest
from typing import TYPE_CHECKING, Any

import click

if TYPE_CHECKING:
    from pydantic.fields import FieldInfo

    from dgbt.options.base import BaseOptions

_FLAG_BY_OPTION = {"client": "--scheduler", "callbacks": None}  # the exceptions to the naming rule
_BOOLEAN_STRINGS = {"true", "false", "yes", "no", "on", "off", "1", "0"}


def get_flag(option_name: str) -> str | None:
    """Return the flag of an option, such as "--max-depth", or None if the option exists only in Python."""
    return _FLAG_BY_OPTION.get(option_name, "--" + option_name.replace("_", "-"))


def group_options(options_class: type[BaseOptions]) -> dict[str, dict[str, FieldInfo]]:
    """Return the options' fields by group and by name.

    Groups are ordered by their last field. That puts "Running" last for `TrainOptions`, although it inherits most of
    that group's fields.
    """
    from dgbt.options.base import get_group

    groups: dict[str, dict[str, FieldInfo]] = {}
    for name, field in options_class.model_fields.items():
        group = get_group(field)
        groups[group] = groups.pop(group, {}) | {name: field}
    return groups


class _OptionFlag(click.Option):
    """The flag of one option. It collects the text of each occurrence, which `CommandWithOptions` parses."""

    def __init__(self, flag: str, name: str, field: FieldInfo, group: str) -> None:
        from dgbt.options.argument_kinds import ArgumentKind, get_argument_kind, get_choices

        kind = get_argument_kind(name, field.annotation)
        metavar = "|".join(get_choices(field.annotation)) or kind.value
        super().__init__([flag, name], multiple=True, metavar=metavar, help=field.description)
        self.group = group
        self.is_boolean = kind is ArgumentKind.BOOLEAN


class CommandWithOptions(click.Command):
    """A command that also has a flag for each option of a class in `dgbt.options`.

    Its callback receives the argument `options`, a dict of the validated values of the flags that were used, which
    it can pass to the Python API as keyword arguments.

    Parameters
    ----------
    options_class_name
        "TrainOptions" or "RunOptions".
    option_names
        The options to offer, or None for all of them.
    """

    def __init__(
        self, *args: Any, options_class_name: str, option_names: Collection[str] | None = None, **kwargs: Any
    ) -> None:
        super().__init__(*args, **kwargs)
        self._options_class_name = options_class_name
        self._option_names = option_names

    def get_params(self, ctx: click.Context) -> list[click.Parameter]:
        """Return the declared parameters, followed by the generated flags."""
        return [*super().get_params(ctx), *self._flags.values()]

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        """Parse `args`. For another library's name of an option, the usage error gives dgbt's flag."""
        from dgbt.options.aliases import resolve_alias

        try:
            return super().parse_args(ctx, self._expand_boolean_flags(args))
        except click.NoSuchOption as error:
            name = resolve_alias(error.option_name.lstrip("-").replace("-", "_"))
            if name not in self._flags:
                raise
            message = f"No such option {error.option_name}. In dgbt it is called {get_flag(name)}."
            raise click.UsageError(message, ctx) from None

    def invoke(self, ctx: click.Context) -> Any:
        """Replace the generated flags' texts by the `options` argument, and call the callback."""
        from dgbt.options.parsing import parse_option

        options = {}
        for name in self._flags:
            if texts := ctx.params.pop(name):
                options[name] = parse_option(self._options_class, name, texts)
        self._options_class.parse(options)  # reports an invalid value before the callback does any work
        ctx.params["options"] = options
        return super().invoke(ctx)

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        """Write the help of the flags, with a section for each group."""
        flags = [param for param in self.get_params(ctx) if isinstance(param, click.Option)]
        for group, group_flags in groupby(flags, key=lambda flag: getattr(flag, "group", "Options")):
            records = [flag.get_help_record(ctx) for flag in group_flags]
            with formatter.section(group):
                formatter.write_dl([record for record in records if record], col_max=36)

    @cached_property
    def _options_class(self) -> type[BaseOptions]:
        import dgbt.options

        options_class: type[BaseOptions] = getattr(dgbt.options, self._options_class_name)
        return options_class

    @cached_property
    def _flags(self) -> dict[str, _OptionFlag]:
        flags = {}
        for group, fields in group_options(self._options_class).items():
            for name, field in fields.items():
                flag = get_flag(name)
                if flag and (self._option_names is None or name in self._option_names):
                    flags[name] = _OptionFlag(flag, name, field, group)
        return flags

    def _expand_boolean_flags(self, args: list[str]) -> list[str]:
        """Rewrite `--x` as `--x=true` unless a Boolean follows, and `--no-x` as `--x=false`.

        Click's optional values cannot do this, because they would consume a following positional argument.
        """
        boolean_flags = {flag.opts[0] for flag in self._flags.values() if flag.is_boolean}
        flag_by_negation = {flag.replace("--", "--no-", 1): flag for flag in boolean_flags}
        expanded_args = []
        for arg, next_arg in zip_longest(args, args[1:], fillvalue=""):
            flag = arg.replace("_", "-")
            if flag in boolean_flags and next_arg.lower() not in _BOOLEAN_STRINGS:
                expanded_args.append(f"{flag}=true")
            elif flag in flag_by_negation:
                expanded_args.append(f"{flag_by_negation[flag]}=false")
            else:
                expanded_args.append(arg)
        return expanded_args
