"""Which of a program's top-level statements one of them depends on, judged by their names."""

import ast
import re
import symtable
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

# Methods that change their object. Any other call is taken to leave its arguments as they were.
CHANGING = {
    "add", "append", "claim", "clear", "extend", "insert", "pop", "remove", "setdefault", "sort",
    "update", "uses",
}  # fmt: skip


@dataclass
class Effects:
    reads: set[str] = field(default_factory=set)  # before any assignment of its own
    assigns: set[str] = field(default_factory=set)  # whichever way it goes
    touches: set[str] = field(default_factory=set)  # that it may assign or change
    later: set[str] = field(default_factory=set)  # read by its functions, when they are called

    def then(self, other: "Effects", is_sure: bool = True) -> "Effects":
        return Effects(
            self.reads | (other.reads - self.assigns),
            self.assigns | (other.assigns if is_sure else set()),
            self.touches | other.touches,
            self.later | other.later,
        )


def needed(statements: Sequence[ast.stmt], wanted: set[int]) -> set[int]:
    """The indices of the `wanted` statements, and of all that they rest on."""
    effects, later = [_of_block([statement]) for statement in statements], dict[str, set[str]]()
    for own in effects:
        while called := {n for name in own.reads for n in later.get(name, ())} - own.reads:
            own.reads |= called
        for name in own.touches:
            later[name] = own.later | (set() if name in own.assigns else later.get(name, set()))
    kept, open_names = set[int](), set[str]()
    for index in reversed(range(len(statements))):
        if index in wanted or effects[index].touches & open_names:
            kept.add(index)
            open_names = open_names - effects[index].assigns | effects[index].reads
    return kept


def _of_block(block: Sequence[ast.stmt]) -> Effects:
    total = Effects()
    for statement in block:
        total = total.then(_of_statement(statement))
    return total


def _of_statement(node: ast.stmt) -> Effects:
    match node:
        case ast.If(test, body, orelse):
            return _of_code(test).then(_either(_of_block(body), _of_block(orelse)))
        case ast.For(target, source, body, orelse):
            start, inside = _of_code(f"{ast.unparse(target)} = 0"), _of_block(body + orelse)
            own = _of_code(source).then(start.then(inside), is_sure=False)
            if start.assigns & inside.touches - inside.assigns:  # it changes the items themselves
                own.touches |= _of_code(source).reads
            return own
        case ast.With(items, body):
            opening = f"with {', '.join(map(ast.unparse, items))}: pass"
            return _of_code(opening).then(_of_block(body))
        case ast.Try(body, handlers, orelse, finalbody):
            own = _of_block(body + orelse)
            for handler in handlers:
                caught = _of_code(f"{handler.name or '_'} = {ast.unparse(handler.type or _ANY)}")
                own = _either(own, caught.then(_of_block(handler.body)))
            return own.then(_of_block(finalbody))
    return _of_code(node)


_ANY = ast.Name("BaseException")


def _either(first: Effects, second: Effects) -> Effects:
    both = Effects().then(first, is_sure=False).then(second, is_sure=False)
    both.assigns = first.assigns & second.assigns
    return both


def _of_code(code: ast.AST | str) -> Effects:
    source = code if isinstance(code, str) else ast.unparse(code)
    tree, scope = ast.parse(source), symtable.symtable(source, "a cell", "exec")
    assigns = {s.get_name() for s in scope.get_symbols() if s.is_assigned() or s.is_imported()}
    reads = {s.get_name() for s in scope.get_symbols() if s.is_referenced()}
    inner = set(_inner_globals(scope)) | set(re.findall(r"@(\w+)", source))  # as pandas' queries do
    if isinstance(tree.body[0], ast.FunctionDef):
        return Effects(reads, assigns, set(assigns), inner)
    changed = set(_changed(tree))
    has_lambda = any(isinstance(node, ast.Lambda) for node in ast.walk(tree))
    return Effects(
        reads | inner | changed, assigns, assigns | changed, inner if has_lambda else set()
    )


def _inner_globals(scope: symtable.SymbolTable) -> Iterator[str]:
    for child in scope.get_children():
        yield from (symbol.get_name() for symbol in child.get_symbols() if symbol.is_global())
        yield from _inner_globals(child)


def _changed(tree: ast.AST) -> Iterator[str]:
    for node in ast.walk(tree):
        match node:
            case ast.Call(ast.Attribute(owner, method)) if method in CHANGING:
                pass
            case ast.Subscript(owner, _, ast.Store()) | ast.Attribute(owner, _, ast.Store()):
                pass
            case ast.AugAssign(owner):
                pass
            case _:
                continue
        while isinstance(owner, ast.Attribute | ast.Subscript):
            owner = owner.value
        if isinstance(owner, ast.Name):
            yield owner.id
